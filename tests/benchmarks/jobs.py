"""What is timed, on which workloads, and by whom."""

from typing import NamedTuple

from tests.benchmarks.layouts import CONSTRAINED, FEATURES, FLAT

OURS = "typedrecord"
ONE_THREAD, NO_KERNEL, NO_ISAL = (f"{OURS}, {x}" for x in ("one thread", "no kernel", "no isal"))
NO_COMPANIONS = f"{OURS}, no companions"
JSON_LINES, PARQUET, LIMIT = "JSON Lines", "Parquet", "the limit"
EXAMPLES = ("tabular", "tokens", "embedding", "image")
TWO_FIELDS = ("i00", "f00")

_RECORD_PEERS = ("rustfrecord", "tfrecord-lite", "tfrecord")
BATCH_PEERS = ("TensorFlow", "tfx-bsl")
_REAL = (*CONSTRAINED, "chat", "doubles", "wide")
_ROWS = (NO_COMPANIONS, JSON_LINES)


class Job(NamedTuple):
    action: str
    """The method of a contender that does it."""
    workloads: tuple[str, ...]
    others: tuple[str, ...] = ()
    """Who does it besides typedrecord."""
    variant: str = "plain"
    keys: tuple[str, ...] | None = None
    validator: bool = False
    """Whether the model is given a validator, which does nothing."""


JOBS = {
    "batches": Job(
        "batches", tuple(FEATURES), (ONE_THREAD, NO_KERNEL, *BATCH_PEERS, PARQUET, LIMIT)
    ),
    "records": Job("records", FLAT, (NO_KERNEL, *_RECORD_PEERS)),
    "validated-records": Job("records", CONSTRAINED, (NO_KERNEL, "pydantic alone")),
    # From Python values, so this includes building each instance or message.
    "writing": Job("writing", FLAT, (NO_KERNEL, "TensorFlow", "tfrecord")),
    # From ready instances or columns, against TensorFlow building Examples from ready lists.
    "write": Job("write", CONSTRAINED, (NO_KERNEL, "TensorFlow")),
    "write_batch": Job("write_batch", FLAT + CONSTRAINED, ("TensorFlow",)),
    "write_arrow": Job("write_arrow", CONSTRAINED, ("TensorFlow",)),
    "checksum-only": Job("checksum_only", FLAT),
    "gzip-batches": Job("batches", FLAT, (ONE_THREAD, NO_ISAL, "TensorFlow"), "gzip"),
    "dict-records": Job("dicts", EXAMPLES),
    "two-field-batches": Job("batches", ("tabular",), BATCH_PEERS, keys=TWO_FIELDS),
    "two-field-records": Job("records", ("tabular",), _RECORD_PEERS, keys=TWO_FIELDS),
    "shuffled-key-batches": Job("batches", ("tabular",), BATCH_PEERS, "shuffled"),
    "shuffled-key-records": Job("records", ("tabular",), _RECORD_PEERS, "shuffled"),
    "json-write": Job("write", _REAL, _ROWS),
    "json-write-validator": Job("write", _REAL, (JSON_LINES,), validator=True),
    "json-read": Job("records", _REAL, _ROWS),
    "json-read-validator": Job("records", _REAL, (JSON_LINES,), validator=True),
}


class Ratio(NamedTuple):
    """Our speed over that of the fastest of `theirs`."""

    job: str
    theirs: tuple[str, ...]
    ours: str = OURS


# The closing tables: each one's title and workloads, and then its rows.
RATIOS = {
    ("our speed over theirs", _REAL): {
        "JSON Lines, writing": Ratio("json-write", (JSON_LINES,)),
        "JSON Lines, writing, with a validator": Ratio("json-write-validator", (JSON_LINES,)),
        "JSON Lines, reading": Ratio("json-read", (JSON_LINES,)),
        "JSON Lines, reading, with a validator": Ratio("json-read-validator", (JSON_LINES,)),
        "Parquet, batches, one thread": Ratio("batches", (PARQUET,), ONE_THREAD),
        "TensorFlow, batches, two threads": Ratio("batches", ("TensorFlow",)),
        "no companions, writing": Ratio("json-write", (NO_COMPANIONS,)),
        "no companions, reading": Ratio("json-read", (NO_COMPANIONS,)),
    },
    ("against the fastest TFRecord peer", FLAT): {
        "batches, one thread": Ratio("batches", BATCH_PEERS, ONE_THREAD),
        "batches, two threads": Ratio("batches", BATCH_PEERS),
    },
    ("batches, our speed over", FLAT + CONSTRAINED): {
        "the limit, with one thread": Ratio("batches", (LIMIT,), ONE_THREAD),
        "one thread's, with two": Ratio("batches", (ONE_THREAD,)),
    },
}
