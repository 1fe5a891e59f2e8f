"""For logs that others wrote, we return what TensorBoard's own loader returns."""

import numpy as np
import pytest

from typedrecord.tensorboard import EventReader

loading = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_accumulator")
tensor_util = pytest.importorskip("tensorboard.util.tensor_util")

pytestmark = pytest.mark.slow

# Plugin: our method, and how one of TensorBoard's tensors splits into our items.
KINDS = {
    "scalars": ("scalars", lambda tensor: [tensor]),
    "histograms": ("histograms", lambda tensor: [tensor]),
    "images": ("images", lambda tensor: tensor[2:]),
    "audio": ("audio", lambda tensor: tensor),
    "text": ("texts", lambda tensor: [text.decode() for text in tensor.flat]),
}


def compare_with_tensorboard(path):
    """Returns how many values of each kind were compared."""
    loader = loading.EventAccumulator(
        str(path), size_guidance={loading.TENSORS: 0}, purge_orphaned_data=False
    ).Reload()
    counts = {}
    for plugin, (method, split) in KINDS.items():
        tags = loader.PluginTagToContent(plugin) if plugin in loader.ActivePlugins() else ()
        theirs = [
            (tag, event.step, event.wall_time, value)
            for tag in sorted(tags)
            for event in loader.Tensors(tag)
            for value in split(tensor_util.make_ndarray(event.tensor_proto))
        ]
        ours = sorted(getattr(EventReader(path), method)(), key=lambda item: item.tag)
        assert [item[1:4] for item in ours] == [item[:3] for item in theirs]
        for item, (*_, value) in zip(ours, theirs, strict=True):
            if plugin == "histograms":  # TensorBoard rounds the older form to float32.
                np.testing.assert_array_equal(item.value.astype(value.dtype), value, strict=True)
            else:
                np.testing.assert_equal(item.value, value)
        if ours:
            counts[method] = len(ours)
    for item in EventReader(path).tensors():
        if item.tag.startswith(("other", "custom_scalars")):
            (event,) = loader.Tensors(item.tag)
            expected = tensor_util.make_ndarray(event.tensor_proto)
            np.testing.assert_array_equal(item.value, expected, strict=True)
            counts["tensors"] = counts.get("tensors", 0) + 1
    return counts


def test_the_corpus(corpus, corpus_manifest):
    entries = [entry for entry in corpus_manifest if entry["kind"] == "event"]
    kinds = set()
    for entry in entries:
        assert len(list(EventReader(corpus / entry["path"]))) == entry["records"]
        kinds |= set(compare_with_tensorboard(corpus / entry["path"]))
    assert kinds == {"scalars", "histograms", "images", "tensors"}


def test_a_log_from_tf_summary(tf, tmp_path):
    random = np.random.default_rng(0)
    writer = tf.summary.create_file_writer(str(tmp_path))
    with writer.as_default():
        for step in (0, 1, 1, 300, 2, -1):
            tf.summary.scalar("loss", step / 7, step)
            tf.summary.scalar("described", np.nan, step, description="more metadata")
            tf.summary.histogram("weights", random.normal(size=50), step)
        tf.summary.histogram("nothing", np.zeros(0), 0)
        tf.summary.image("inputs", random.random((2, 5, 7, 3)), 0)
        tf.summary.audio("speech", random.random((2, 80, 1), np.float32), 8000, 0)
        tf.summary.text("note", "héllo", 0)
        tf.summary.text("table", [["a", "b"], ["c", "d"]], 0)
        tf.summary.write("other", tf.eye(2, dtype=tf.float16), 0)
    writer.close()
    expected = {"scalars": 12, "histograms": 7, "images": 2, "audio": 2, "texts": 5, "tensors": 1}
    assert compare_with_tensorboard(tmp_path) == expected


def test_a_log_from_torch(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("PIL")
    from torch.utils.tensorboard import SummaryWriter

    torch.manual_seed(0)
    with SummaryWriter(tmp_path) as writer:
        for step in (0, 1, 1, 300, 2):
            writer.add_scalar("loss", step / 7, step)
            writer.add_scalar("float", step / 7, step, new_style=True)
            writer.add_scalar("double", step / 7, step, new_style=True, double_precision=True)
            writer.add_histogram("weights", torch.randn(50), step)
        writer.add_histogram("binned", torch.randn(50), 0, bins=7)
        writer.add_image("input", torch.rand(3, 5, 7), 0)
        writer.add_audio("speech", torch.rand(80), 0, 8000)
        writer.add_text("note", "héllo", 0)
        writer.add_pr_curve("other/curve", torch.tensor([0, 1]), torch.tensor([0.2, 0.7]), 0)
        writer.add_hparams({"rate": 0.1}, {}, run_name=".")
    expected = {"scalars": 15, "histograms": 6, "images": 1, "audio": 1, "texts": 1, "tensors": 1}
    assert compare_with_tensorboard(tmp_path) == expected
