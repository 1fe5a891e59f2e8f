"""Mix two sets by weight with Grain, stop in the middle, and resume from a checkpoint."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

import grain
from pydantic import BaseModel

import typedrecord as tr

WEIGHTS = {"web": 0.75, "books": 0.25}


class Document(BaseModel):
    source: str
    id: int


def mixture() -> grain.DatasetIterator[Document]:
    """It never ends: each source starts again, in a new order, when it runs out."""
    sources = [
        grain.MapDataset.source(tr.Dataset(folder, Document)).shuffle(seed=seed).repeat()
        for seed, folder in enumerate(WEIGHTS)
    ]
    return iter(grain.MapDataset.mix(sources, list(WEIGHTS.values())))


if __name__ == "__main__":
    for name, count in (("web", 1000), ("books", 50)):
        with tr.ShardedWriter(f"{name}/train.tfrecord", Document) as writer:
            writer.write_many(Document(source=name, id=n) for n in range(count))

    documents = mixture()
    print(Counter(document.source for document in islice(documents, 400)))
    Path("checkpoint.json").write_text(json.dumps(documents.get_state()))

    resumed = mixture()  # As a new process would.
    resumed.set_state(json.loads(Path("checkpoint.json").read_text()))
    print("resumed where it stopped:", list(islice(resumed, 100)) == list(islice(documents, 100)))
