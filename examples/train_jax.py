"""Train a next-token model in JAX, on sentences that Grain shuffles and packs into fixed rows."""

import grain
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import BaseModel

import typedrecord as tr

VOCABULARY, ROW_LENGTH = 16, 32


class Sentence(BaseModel):
    tokens: list[int]


def as_arrays(sentence: Sentence) -> dict[str, np.ndarray]:
    tokens = np.array(sentence.tokens, np.int32)
    return {"inputs": tokens[:-1], "targets": tokens[1:]}


def loss_of(logits: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    losses = -jax.nn.log_softmax(logits)[batch["inputs"], batch["targets"]]
    return losses.mean(where=batch["targets_segment_ids"] > 0)  # Segment 0 is the padding.


@jax.jit
def step(logits: jax.Array, batch: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    print("compiling for", batch["inputs"].shape)
    loss, gradient = jax.value_and_grad(loss_of)(logits, batch)
    return logits - 20 * gradient, loss


def train(source: str) -> None:
    with tr.Dataset(source, Sentence) as sentences:
        arrays = grain.MapDataset.source(sentences).shuffle(seed=0).repeat(2).map(as_arrays)
        rows = grain.experimental.FirstFitPackIterDataset(
            arrays.to_iter_dataset(),
            length_struct={"inputs": ROW_LENGTH, "targets": ROW_LENGTH},
            num_packing_bins=16,
        )
        logits, losses = jnp.zeros((VOCABULARY, VOCABULARY)), []
        for batch in rows.batch(8, drop_remainder=True):
            logits, loss = step(logits, batch)
            losses.append(loss)
    print(f"the loss fell from {losses[0]:.1f} to {losses[-1]:.1f}")


if __name__ == "__main__":
    with tr.ShardedWriter("sentences/train.tfrecord", Sentence, max_records=100) as writer:
        for n in range(400):
            writer.write(Sentence(tokens=[(n + k) % VOCABULARY for k in range(2 + n % 19)]))
    train("sentences")
