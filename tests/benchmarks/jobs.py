"""What is timed, on which workloads, and by whom."""

from typing import NamedTuple

from tests.benchmarks.layouts import CONSTRAINED, FEATURES, FLAT

OURS = "typedrecord"
ONE_THREAD, NO_KERNEL, NO_ISAL = (f"{OURS}, {x}" for x in ("one thread", "no kernel", "no isal"))
NO_COMPANIONS = f"{OURS}, no companions"
JSON_LINES = "JSON Lines"
EXAMPLES = ("tabular", "tokens", "embedding", "image")
TWO_FIELDS = ("i00", "f00")

_RECORD_PEERS = ("rustfrecord", "tfrecord-lite", "tfrecord")
_BATCH_PEERS = ("TensorFlow", "tfx-bsl")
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
    "batches": Job("batches", tuple(FEATURES), (ONE_THREAD, NO_KERNEL, *_BATCH_PEERS)),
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
    "two-field-batches": Job("batches", ("tabular",), _BATCH_PEERS, keys=TWO_FIELDS),
    "two-field-records": Job("records", ("tabular",), _RECORD_PEERS, keys=TWO_FIELDS),
    "shuffled-key-batches": Job("batches", ("tabular",), _BATCH_PEERS, "shuffled"),
    "shuffled-key-records": Job("records", ("tabular",), _RECORD_PEERS, "shuffled"),
    "json-write": Job("write", _REAL, _ROWS),
    "json-write-validator": Job("write", _REAL, (JSON_LINES,), validator=True),
    "json-read": Job("records", _REAL, _ROWS),
    "json-read-validator": Job("records", _REAL, (JSON_LINES,), validator=True),
}

# The closing table of our speed over theirs. A row has its job, their contender, and ours.
RATIOS = {
    "JSON Lines, writing": ("json-write", JSON_LINES, OURS),
    "JSON Lines, writing, with a validator": ("json-write-validator", JSON_LINES, OURS),
    "JSON Lines, reading": ("json-read", JSON_LINES, OURS),
    "JSON Lines, reading, with a validator": ("json-read-validator", JSON_LINES, OURS),
    "TensorFlow, batches, two threads": ("batches", "TensorFlow", OURS),
    "no companions, writing": ("json-write", NO_COMPANIONS, OURS),
    "no companions, reading": ("json-read", NO_COMPANIONS, OURS),
}
