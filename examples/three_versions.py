"""Three versions of one model: their shards train together, and then convert to the newest."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from pydantic import BaseModel

import typedrecord as tr


class First(BaseModel):
    id: int
    route: str  # Such as "Oslo-Bergen".
    miles: float
    price: float


class Second(BaseModel):
    trip: int  # Renamed.
    route: str
    kilometres: float  # In another unit.
    price: float


class Trip(BaseModel):
    trip: int
    origin: str  # The route, split in two.
    destination: str
    kilometres: float
    price: float


def to_second(old: First) -> Second:
    return Second(trip=old.id, route=old.route, kilometres=old.miles * 1.609344, price=old.price)


def to_third(old: Second) -> Trip:
    origin, destination = old.route.split("-")
    return Trip(origin=origin, destination=destination, **old.model_dump(exclude={"route"}))


codec = tr.codec_for(Trip, upgrades=[to_second, to_third])


def write_three_years() -> None:
    """Each year's program had its own model. A trip has always cost 0.5 for each kilometre."""
    with tr.ShardedWriter("trips/2023.tfrecord", First, max_records=50) as first:
        for n in range(100):
            first.write(First(id=n, route="Oslo-Bergen", miles=n, price=n * 1.609344 / 2))
    with tr.ShardedWriter("trips/2024.tfrecord", Second, max_records=50) as second:
        for n in range(100, 200):
            second.write(Second(trip=n, route="Bergen-Oslo", kilometres=n, price=n / 2))
    with tr.ShardedWriter("trips/2025.tfrecord", codec, max_records=50) as third:
        for n in range(200, 300):
            third.write(Trip(trip=n, origin="Oslo", destination="Moss", kilometres=n, price=n / 2))


def train() -> float:
    """Learn the price of a kilometre by gradient descent, over the shards of all three years."""
    rate = 0.0
    for _ in range(5):
        for batch in tr.Reader("trips/*", codec).batches(32):
            errors = rate * batch["kilometres"] - batch["price"]
            rate -= 1e-5 * float(np.mean(errors * batch["kilometres"]))
    return rate


if __name__ == "__main__":
    write_three_years()
    print(f"a kilometre costs {train():.3f}")

    model = f"--model={Path(__file__)}:codec"
    command = ["typedrecord", "convert", model, "trips/*", "newest/trips.tfrecord"]
    subprocess.run([sys.executable, "-m", *command], check=True)
    trips = list(tr.Reader("newest/trips.tfrecord", Trip))  # No upgrades are needed any more.
    print(f"{len(trips)} trips, the first from {trips[0].origin} to {trips[0].destination}")
