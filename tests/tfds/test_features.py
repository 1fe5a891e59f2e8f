"""The forms of `features.json` that the installed TFDS does not write, and damaged ones."""

import json
import sys

import pytest

import typedrecord as tr
from tests.images import SAMPLES
from tests.infer.modules import imported
from tests.tfds.folders import CORE, INTEGER, describe, group, single
from typedrecord import tfds
from typedrecord._schema.display import type_of


def old(name, **content):
    return {"type": f"{CORE}.{name}", "content": content}


def node(**members):
    return {"pythonClassName": "someone.Subclass"} | members


def label(count):
    return {"pythonClassName": f"{CORE}.x.ClassLabel", "classLabel": {"numClasses": str(count)}}


def types_in(folder):
    return {column.path: type_of(column) for column in tfds.schema(folder).columns}


def records_in(folder):
    return list(tr.Reader(tfds.split(folder, "train"), tfds.schema(folder)))


OLD = {
    "type": old("feature.Tensor", shape=[None, 2], dtype="int32"),
    "zipped": old("tensor_feature.Tensor", shape=[2], dtype="float64", encoding="zlib"),
    "label": old("class_label_feature.ClassLabel", num_classes=3),
    "image": old("image_feature.Image", shape=[None, 4, 3], dtype="uint8", encoding_format=None),
    "words": old("sequence_feature.Sequence", feature=old("text_feature.Text"), length=None),
    "clip": old(
        "video_feature.Video", shape=[None, 4, 4, 1], encoding_format="jpeg", ffmpeg_extra_args=[]
    ),
    "sound": old(
        "audio_feature.Audio", file_format="wav", shape=[None], dtype="int64", sample_rate=8000
    ),
    "box": old("bounding_boxes.BBoxFeature"),
    "pair": old("translation_feature.Translation", languages=["en", "de"]),
    "many": old("translation_feature.TranslationVariableLanguages", languages=None),
}


@pytest.mark.slow
def test_the_old_form_means_what_tfds_takes_it_to_mean(real_tfds, tmp_path):
    tree = old("features_dict.FeaturesDict", **OLD)
    before = types_in(single(tmp_path, tree))
    real_tfds.features.FeatureConnector.from_json(tree).save_config(tmp_path)
    assert "pythonClassName" in json.loads((tmp_path / "features.json").read_text())
    assert types_in(tmp_path) == before
    assert (before["type"], before["clip"]) == ("int32(None, 2)", "list[uint8(4, 4, 1) as png]")


@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_the_form_in_between_is_read(tmp_path, spell):
    tree = {
        "type": f"{CORE}.features_dict.FeaturesDict",
        "proto_cls": "tensorflow_datasets.FeaturesDict",
        "content": spell({"features": {"n": INTEGER}}),
    }
    assert records_in(single(tmp_path, tree, {"n": 5}))[0].n == 5


def test_features_can_be_in_dataset_info(tmp_path):
    describe(tmp_path, None, features=group(n=INTEGER))
    assert types_in(tmp_path) == {"n": "int"}


def test_a_folder_without_features_is_inferred_with_a_warning(tmp_path, caplog):
    folder = single(tmp_path, None, *[{"image": SAMPLES["png L"], "a/label": 1}] * 2)
    (folder / "a-label.labels.txt").write_text("no\nyes\n")
    assert types_in(folder) == {"a_label": "int", "image": "uint8(12, 17, 1) as png"}
    assert "there is no features.json" in caplog.text
    assert tfds.labels(folder) == {"a_label": ["no", "yes"]}
    first, _ = tr.Reader(tfds.split(folder, "train"), tfds.schema(folder, decode_images=False))
    assert (first.image, first.image.shape) == (SAMPLES["png L"], (12, 17, 1))


def test_the_root_can_be_a_sequence_and_its_missing_keys_are_empty(tmp_path):
    root = {"pythonClassName": f"{CORE}.x.Sequence", "sequence": {"feature": group(n=INTEGER)}}
    full, empty = records_in(single(tmp_path, root, {"n": [1, 2]}, {}))
    assert ([item.n for item in full.items], empty.items) == ([1, 2], [])


def test_lazy_audio_is_the_bytes_of_its_file(tmp_path):
    audio = {"pythonClassName": "x.Audio", "audio": {"dtype": "int64", "lazyDecode": True}}
    assert records_in(single(tmp_path, group(sound=audio), {"sound": b"fLaC"}))[0].sound == b"fLaC"


def test_nothing_that_a_folder_names_is_imported_or_run(tmp_path, monkeypatch, caplog):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    names = [
        '"); raise SystemExit #',
        "x\nraise SystemExit",
        "__class__",
        "model_config",
        "\x1b[2J",
    ]
    custom = {"pythonClassName": "planted.Feature\x1b[2J", "jsonFeature": {"json": "{}"}}
    tree = group(custom=custom, **{name: group(**{name: INTEGER}) for name in names})
    record = {"custom": [1, 2]} | {f"{name}/{name}": 7 for name in names}
    folder = single(tmp_path, tree, record)
    model = imported(tfds.schema(folder).to_source()).Record
    (read,) = tr.Reader(tfds.split(folder, "train"), model)
    assert tr.codec_for(model).pack(read) == tr.codec_for(dict).pack(record)
    assert "planted" not in sys.modules
    assert "planted.Feature\\x1b[2J" in caplog.messages[0]


@pytest.mark.parametrize(
    ("tensor", "values"),
    [
        ({"dtype": "float8", "encoding": "bytes"}, [b"\x01"]),
        ({"dtype": "int8", "shape": {"dimensions": [-1, 10**17, 10**17]}}, [b"\x01"]),
        ({"dtype": "int8", "encoding": "lz4"}, [b"\x01"]),
        ({"dtype": "string", "shape": {"dimensions": ["2", "-1"]}}, [b"a", b"b"]),
    ],
)
def test_a_tensor_that_has_no_type_of_ours_is_given_as_wire_values(
    tmp_path, caplog, tensor, values
):
    folder = single(tmp_path, group(x=node(tensor=tensor)), {"x": values})
    assert records_in(folder)[0].x == values
    assert "'x' is given as its wire values" in caplog.text


def test_a_video_that_has_no_type_of_ours_keeps_its_frames_in_its_place(tmp_path):
    video = {"pythonClassName": "Video", "video": {"dtype": "int32"}}
    single(tmp_path, group(camera=group(clip=video)), {"camera/clip": [b"a", b"b"]})
    (record,) = tr.Reader(tfds.split(tmp_path, "train"), tfds.schema(tmp_path))
    assert record.camera.clip == [b"a", b"b"]


def test_a_key_of_such_a_feature_that_the_sample_lacks_is_not_dropped(tmp_path):
    tree = group(n=INTEGER, x=node(tensor={"dtype": "int8", "encoding": "lz4"}))
    folder = single(tmp_path, tree, *[{"n": 0}] * 1000, {"n": 0, "x": [b"late"]})
    with pytest.raises(tr.DecodeError) as caught:
        records_in(folder)
    assert caught.value.record == 1000


def nested(depth):
    return group(a=nested(depth - 1)) if depth else INTEGER


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ([], "expected an object"),
        (node(text="hello"), "'text' is 'hello'"),
        ({"image": {"_type": "Image"}, "label": {"_type": "ClassLabel"}}, "TFDS did not write it"),
        (group(a=group(b=node(tensor={}))), "the feature 'a/b' cannot be read: 'dtype' is missing"),
        (group(a=node(tensor={"dtype": "int8", "shape": {"dimensions": ["x"]}})), "not an integer"),
        (group(a=node(image={"shape": {"dimensions": [2, 2]}})), "cannot have the shape"),
        (group(**{"a": group(b=INTEGER), "a/b": INTEGER}), "the key 'a/b' is taken"),
        (nested(40), "nested more than"),
    ],
)
def test_damaged_features_are_refused_by_name(tmp_path, tree, cause):
    with pytest.raises(tr.SchemaError, match=cause) as caught:
        tfds.schema(single(tmp_path, tree))
    assert caught.value.path.endswith("features.json")


@pytest.mark.parametrize(
    "text", [b"sea lion\n\xc3\xa9lan", b"\xef\xbb\xbf sea lion \r\n\r\n\xc3\xa9lan\r\n\r\n"]
)
def test_class_names_are_read_as_people_save_them(tmp_path, text):
    (single(tmp_path, group(kind=label(2))) / "kind.labels.txt").write_bytes(text)
    assert tfds.labels(tmp_path) == {"kind": ["sea lion", "élan"]}


@pytest.mark.parametrize(
    ("text", "cause"), [(b"one\n", "1 class names, but the feature has 2"), (b"\xe9\nb", "UTF-8")]
)
def test_class_names_that_would_be_misread_are_refused(tmp_path, text, cause):
    (single(tmp_path, group(kind=label(2))) / "kind.labels.txt").write_bytes(text)
    with pytest.raises(tr.SchemaError, match=cause):
        tfds.labels(tmp_path)
