"""The files that every contender reads, made when they are first asked for."""

import gzip
import pickle
import random
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.benchmarks.layouts import COUNTS, FEATURES


@dataclass
class Inputs:
    """One workload. Only `prepare` needs typedrecord, which a peer's environment may lack."""

    folder: Path
    workload: str
    divisor: int = 1

    @cached_property
    def count(self):
        return COUNTS[self.workload] // self.divisor

    @cached_property
    def written(self):
        """How many records the jobs that write are given."""
        return min(self.count // 4, 12_800)

    def path(self, variant="plain"):
        return str(self.folder / f"{self.workload}-{self.count}-{variant}")

    def ready_lists(self):
        """The records to write, as the peers take them: a list of values for each key."""
        return pickle.loads(Path(self.path("lists")).read_bytes())

    def payloads(self, variant="plain"):
        data, position = Path(self.path(variant)).read_bytes(), 0
        while position < len(data):
            (size,) = struct.unpack_from("<Q", data, position)
            yield data[position + 12 : position + 12 + size]
            position += size + 16

    def prepare(self, variant):
        """Make the plain file and the ready lists, and a "gzip" or "shuffled" file if asked."""
        import typedrecord as tr

        if not Path(self.path("lists")).exists():
            self._prepare_plain()
        if Path(self.path(variant)).exists():
            return
        if variant == "gzip":
            Path(self.path(variant)).write_bytes(gzip.compress(Path(self.path()).read_bytes(), 6))
            return
        chance = random.Random(0)
        with tr.Writer(self.path(variant), bytes, fsync=False) as writer:
            writer.write_many(_shuffled(payload, chance) for payload in self.payloads())

    def _prepare_plain(self):
        import typedrecord as tr
        from tests.benchmarks.workloads import model_of, values
        from typedrecord.features import SequenceExample

        model, lists = model_of(self.workload), []
        codec = tr.codec_for(model)
        with tr.Writer(self.path(), bytes, fsync=False) as writer:
            for row in values(self.workload, self.count):
                message = SequenceExample.FromString(codec.pack(model(**row)))
                # Protobuf orders the keys, as in a file that TensorFlow's Python API wrote.
                writer.write(message.SerializeToString())
                if self.workload in FEATURES and len(lists) < self.written:
                    assert set(message.context.feature) <= set(FEATURES[self.workload])
                    lists.append(_as_lists(message))
        Path(self.path("lists")).write_bytes(pickle.dumps(lists))


def _as_lists(message):
    def listed(feature):
        return getattr(feature, feature.WhichOneof("kind")).value[:]

    steps = message.feature_lists.feature_list.items()
    return {key: listed(feature) for key, feature in message.context.feature.items()} | {
        key: [listed(step)[0] for step in found.feature] for key, found in steps
    }


def _shuffled(payload, chance):
    from typedrecord.features import BytesList, Example, Features

    features = Example.FromString(payload).features.feature
    entries = [
        Features(feature={key: features[key]}).SerializeToString()
        for key in chance.sample(sorted(features), len(features))
    ]
    return BytesList(value=[b"".join(entries)]).SerializeToString()  # Field 1, as in an Example.
