"""Batches from payloads in memory, and a form of them to compare."""

import typedrecord as tr
from typedrecord._batches.batcher import Batcher
from typedrecord._batches.writing import batch_encoder
from typedrecord._wire.payloads import Payloads


def batches_of(model, payloads, size=1000):
    """The batches, and the index and error of each record that was refused."""
    errors = []
    batcher = Batcher(tr.codec_for(model), size, False)
    feed = batcher.feed(Payloads.join(payloads), lambda index, error: errors.append((index, error)))
    return [*feed, *batcher.finish()], errors


def pack_batch(codec, batch):
    """The payload that `write_batch` makes of each row."""
    return [
        bytes(run[row]) for run in batch_encoder(codec).encode(batch) for row in range(len(run))
    ]


def payloads_in_utc(codec, payloads):
    """The same records with each time in UTC, as Arrow holds it."""
    batches, _ = batches_of(codec, payloads)
    if not any(path.endswith(":zone") for batch in batches for path in batch):
        return payloads
    (batch,) = batches
    return pack_batch(codec, {path: batch[path] for path in batch if not path.endswith(":zone")})


def contents(batch):
    """Everything in a batch, in a form that `assert_equal` compares."""

    def unpacked(column):
        if isinstance(column, tr.Nullable):
            return [column.present, unpacked(column.values)]
        return (
            [column.offsets, unpacked(column.values)] if isinstance(column, tr.Ragged) else column
        )

    return batch.size, {path: unpacked(batch[path]) for path in batch}, dict(batch.present)
