"""Train a tiny BERT classifier with transformers' `Trainer`. It downloads nothing."""

from typing import Any

from pydantic import BaseModel
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
from transformers.trainer_utils import set_seed

import typedrecord as tr
from typedrecord.torch import collate

PAD_TOKEN = 0


class Review(BaseModel):
    input_ids: list[int]
    label: int


def model_inputs(reviews: list[Review]) -> dict[str, Any]:
    batch = collate(reviews, pad=PAD_TOKEN)
    tokens = batch["input_ids"]
    return {"input_ids": tokens, "attention_mask": tokens != PAD_TOKEN, "labels": batch["label"]}


def train(source: str) -> None:
    set_seed(0)
    config = BertConfig(
        vocab_size=8,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    arguments = TrainingArguments("checkpoints", learning_rate=0.01, report_to="none")
    # A Dataset has random access, so the Trainer shuffles, divides and resumes it by itself.
    with tr.Dataset(source, Review) as reviews:
        trainer = Trainer(
            BertForSequenceClassification(config),
            arguments,
            data_collator=model_inputs,
            train_dataset=reviews,
        )
        print(f"mean loss: {trainer.train().training_loss:.2f}")


if __name__ == "__main__":
    with tr.ShardedWriter("reviews/train.tfrecord", Review) as writer:
        for n in range(128):
            writer.write(Review(input_ids=[1] + [2 + n % 2] * (1 + n % 5), label=n % 2))
    train("reviews")
