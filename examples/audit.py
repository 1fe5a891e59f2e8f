"""Audit a set of shards that someone else wrote: count what is wrong, then set it aside.

The set is invented here, with five kinds of fault planted in it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

import typedrecord as tr


class Order(BaseModel):
    id: int
    email: str
    quantity: int = Field(gt=0)
    price: tr.Float32
    size: Literal["S", "M", "L"]

    @field_validator("email")
    @classmethod
    def has_a_domain(cls, email: str) -> str:
        if "@" not in email:
            raise ValueError("an address needs an @")
        return email


def order_with_faults(number: int) -> dict[str, Any]:
    order = {"id": number, "email": "a@example.com", "quantity": 2, "price": 9.5, "size": "M"}
    if number % 10 == 0:
        order["quantity"] = 0
    if number % 25 == 0:
        order["price"] = "9.50"
    if number % 40 == 0:
        order["size"] = "XL"
    if number % 50 == 0:
        order["email"] = "unknown"
    if number % 125 == 0:
        del order["id"]
    return order


def typedrecord(*arguments: str, folder: Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "typedrecord", *arguments, "--model", f"{__file__}:Order"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def main(folder: Path) -> None:
    with tr.ShardedWriter(folder / "orders/part", dict, max_records=250) as writer:
        writer.write_many(map(order_with_faults, range(1, 1001)))

    print(typedrecord("verify", "orders", "--summary", folder=folder).stdout)

    typedrecord("convert", "orders", "good", "--rejects", "bad", folder=folder).check_returncode()
    orders, good, bad = (
        list(tr.Reader(folder / name, bytes)) for name in ("orders", "good", "bad")
    )
    print(f"kept {len(good)} and set aside {len(bad)}")
    print("together they are the input:", sorted(good + bad) == sorted(orders))

    # In Python, each error has all the faults of its record.
    errors: list[tr.DecodeError] = []
    list(tr.Reader(folder / "bad", Order, on_invalid=errors.append))
    for fault in errors[-1].errors():
        print(f"the last record's {fault['field']}: {fault['msg']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
