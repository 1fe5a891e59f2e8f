"""A Hugging Face table to records, and back."""

import datasets
from pydantic import BaseModel

import typedrecord as tr
from typedrecord import arrow


class Answer(BaseModel):
    text: str
    start: int


class Question(BaseModel):
    question: str
    answers: list[Answer]
    score: float | None = None


def to_records(table: datasets.Dataset, pattern: str) -> None:
    with tr.ShardedWriter(pattern, Question, max_bytes=200_000_000) as writer:
        # Not `table.data`, which still has the rows that `filter` or `select` left out.
        for batch in table.with_format("arrow").iter(batch_size=1000):
            writer.write_batch(batch)


def from_records(source: str) -> datasets.Dataset:
    """In memory. For a larger set, `typedrecord convert` it to Parquet, and load that."""
    return datasets.Dataset(arrow.to_table(source, Question))


if __name__ == "__main__":
    rows = [
        {"question": "Where?", "answers": [{"text": "Here", "start": 4}], "score": 0.1},
        {"question": "", "answers": [], "score": 0.0},
        {"question": "Why?", "answers": [], "score": None},
    ]
    table = datasets.Dataset.from_list(rows).filter(lambda row: row["question"])
    to_records(table, "questions/train.tfrecord")
    back = from_records("questions")
    print(f"{len(back)} rows came back the same: {back.to_list() == table.to_list()}")
