import weakref

import numpy as np
import pytest

import typedrecord as tr
from tests.batches.samples import PAYLOADS, SAMPLES, Sample
from tests.codec.columns import batches_of
from tests.payloads import ints, model_of, payload_of
from typedrecord._batches.writing import pack_batch
from typedrecord.testing import assert_equal


def test_write_batch_does_not_store_a_batchs_none_as_zero():
    (batch,), _ = batches_of(model_of(int | None), [b""])
    with pytest.raises(tr.EncodeError, match="None here"):
        pack_batch(tr.codec_for(model_of(int)), batch)


def test_a_batchs_columns_keep_their_masks_in_another_mapping():
    codec = tr.codec_for(Sample)
    columns = {**batches_of(Sample, PAYLOADS)[0][0], "id": [8, 9]}  # The batch itself is freed.
    expected = [s.model_copy(update={"id": n}) for s, n in zip(SAMPLES, [8, 9], strict=True)]
    assert_equal([*map(codec.unpack, pack_batch(codec, columns))], expected)
    filled = pack_batch(codec, columns | {"text": ["a", "b"], "vector": np.zeros((2, 2))})
    assert [codec.unpack(payload).text for payload in filled] == ["a", "b"]
    assert codec.unpack(filled[0]).vector.tolist() == [0, 0]


def test_a_mask_that_cannot_follow_its_column_is_an_error():
    model = model_of(model_of(int, y=(int, ...)) | None)
    codec, there = tr.codec_for(model), payload_of({"x/x": ints(1), "x/y": ints(2)})
    (first, second), _ = batches_of(model, [b"", there, there, b""], size=2)
    with pytest.raises(tr.EncodeError, match="mask does not follow it to another name"):
        pack_batch(codec, {"x.x": first["x.y"], "x.y": first["x.x"]})
    with pytest.raises(tr.EncodeError, match="from batches that differ"):
        pack_batch(codec, {"x.x": first["x.x"], "x.y": second["x.y"]})


def test_remembering_a_columns_mask_keeps_neither_alive():
    (batch,), _ = batches_of(Sample, PAYLOADS)
    watched = [*map(weakref.ref, [batch["text"], batch["boxes.score"], batch.present["text"]])]
    del batch
    assert [watch() for watch in watched] == [None] * 3
