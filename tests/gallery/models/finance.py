from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Annotated, ClassVar, Literal, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    condecimal,
    constr,
    field_serializer,
    model_validator,
)

from typedrecord import Keep

Ticker = constr(strip_whitespace=True, to_upper=True, min_length=1, max_length=12)


class Side(str, Enum):  # noqa: UP042
    BUY = "B"
    SELL = "S"


class Trade(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    symbol: Ticker
    side: Side
    price: condecimal(gt=0, max_digits=12, decimal_places=4)
    quantity: int = Field(gt=0, multiple_of=100)
    executed: datetime
    venues: tuple[str, ...] = ()


class Candle(BaseModel):
    day: date
    open: Decimal
    high: Decimal
    low: Decimal
    close: Decimal

    @model_validator(mode="after")
    def within_the_range(self):
        if not self.low <= min(self.open, self.close) <= max(self.open, self.close) <= self.high:
            raise ValueError("open and close lie between low and high")
        return self


class Quote(NamedTuple):
    price: Decimal
    size: int


def best_first(quotes):
    return sorted(quotes, reverse=True)


class OrderBook(BaseModel):
    bids: Annotated[list[Quote], AfterValidator(best_first)]
    asks: dict[Decimal, int]


class Money(BaseModel):
    amount: Decimal = Field(decimal_places=2)
    currency: str = Field("USD", pattern="^[A-Z]{3}$")

    @field_serializer("amount")
    def two_places(self, amount):
        return f"{amount:.2f}"


class Payment(BaseModel):
    id: str
    total: Money


class CardPayment(Payment):
    method: Literal["card"] = "card"
    last_four: str = Field(pattern=r"^\d{4}$")


class Transfer(Payment):
    method: Literal["transfer"] = "transfer"
    iban: str
    fee: Money | None = None


class Statement(BaseModel):
    VERSION: ClassVar[int] = 2

    payments: list[Annotated[CardPayment | Transfer, Field(discriminator="method")]]
    balances: dict[date, Money]
    note: Annotated[str, Keep()] = Field("", exclude=True)


class Exchange(BaseModel):
    zone: ZoneInfo
    hours: tuple[time, time]
    holidays: frozenset[date] = frozenset()


@dataclass
class Position:
    shares: int
    price_cents: int
    value_cents: int = field(init=False)

    def __post_init__(self):
        self.value_cents = self.shares * self.price_cents


@dataclass
class Loan:
    principal: int
    percent: InitVar[float]
    rate: float = 0.0

    def __post_init__(self, percent):
        self.rate = percent / 100


EXAMPLES = {
    Trade: [
        Trade(
            symbol=" aapl",
            side=Side.BUY,
            price=Decimal("189.2500"),
            quantity=300,
            executed=datetime(2024, 6, 3, 13, 30, 0, 125, tzinfo=UTC),
            venues=("XNAS",),
        )
    ],
    Candle: [Candle(day="2024-06-03", open="10.10", high="11", low="9.95", close="10.5")],
    OrderBook: [OrderBook(bids=[("9.98", 5), ("9.99", 1)], asks={"10.01": 7})],
    Statement: [
        Statement(
            payments=[
                CardPayment(id="p1", total=Money(amount="19.99"), last_four="0042"),
                Transfer(id="p2", total=Money(amount=-5, currency="EUR"), iban="DE00 0000"),
            ],
            balances={date(2024, 6, 30): Money(amount="14.99")},
            note="checked",
        )
    ],
    Exchange: [
        Exchange(zone="America/New_York", hours=("09:30", "16:00"), holidays={"2024-07-04"})
    ],
    Position: [Position(10, 18925)],
    Loan: [Loan(250_000, 50.0)],
}
