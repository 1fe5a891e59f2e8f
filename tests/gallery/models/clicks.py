from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta
from enum import Enum, Flag, auto
from typing import Literal, NamedTuple, NewType
from uuid import UUID, uuid4

from pydantic import (
    UUID4,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    EmailStr,
    Field,
    HttpUrl,
    IPvAnyAddress,
    NonNegativeInt,
    model_validator,
)
from pydantic.alias_generators import to_camel

UserId = NewType("UserId", int)


class Device(Enum):
    DESKTOP = auto()
    PHONE = auto()
    TABLET = auto()


class Campaign(BaseModel):
    source: str | None = None
    medium: str | None = None
    name: str | None = None


class Click(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    event_id: UUID4 = Field(default_factory=uuid4)
    user_id: UserId | None
    clicked_at: AwareDatetime
    page_url: HttpUrl
    client_ip: IPvAnyAddress
    device: Device = Device.DESKTOP
    campaign: Campaign | None = None


class Criteo(BaseModel):
    label: bool
    dense: list[int | None] = Field(min_length=13, max_length=13)
    sparse: list[str | None] = Field(min_length=26, max_length=26)


class Rating(NamedTuple):
    user: int
    movie: int
    stars: float
    when: datetime


class Session(BaseModel):
    id: UUID
    started: AwareDatetime
    ended: AwareDatetime
    dwell: dict[int, timedelta] = {}
    queries: dict[str, list[str]] = {}

    @model_validator(mode="after")
    def ends_after_it_starts(self):
        if self.ended < self.started:
            raise ValueError("ended is before started")
        return self


class Consent(Flag):
    ANALYTICS = auto()
    ADS = auto()
    EMAIL = auto()


class Profile(BaseModel):
    email: EmailStr
    born: date | None = None
    consent: Consent = Consent(0)
    interests: Counter[str] = Counter()
    seen: defaultdict[str, list[int]] = Field(default_factory=lambda: defaultdict(list))


class AdStats(BaseModel, frozen=True):
    impressions: NonNegativeInt
    clicks: NonNegativeInt
    arm: Literal["control", "treatment"]

    @model_validator(mode="after")
    def clicks_need_impressions(self):
        if self.clicks > self.impressions:
            raise ValueError("more clicks than impressions")
        return self


NOON = datetime(2024, 3, 10, 12, tzinfo=UTC)
EXAMPLES = {
    Click: [
        Click(
            eventId="c9bf9e57-1685-4c89-bafb-ff5af830be8a",
            userId=9007199254740993,
            clickedAt="2024-03-10T09:30:00+05:30",
            pageUrl="https://shop.example.com/p?id=1&q=caf%C3%A9",
            clientIp="2001:db8::1",
            campaign=Campaign(),
        ),
        Click(user_id=None, clicked_at=NOON, page_url="http://example.com", client_ip="192.0.2.1"),
    ],
    Criteo: [Criteo(label=True, dense=[1, None, -1, *range(10)], sparse=["68fd1e64", None] * 13)],
    Rating: [Rating(1, 296, 4.5, NOON)],
    Session: [
        Session(
            id=UUID(int=5),
            started=NOON,
            ended=NOON + timedelta(minutes=3),
            dwell={17: timedelta(seconds=2.5)},
            queries={"shoes": ["red", "42"], "": []},
        )
    ],
    Profile: [
        Profile(
            email="ann@example.com",
            born=date(1969, 7, 20),
            consent=Consent.ADS | Consent.EMAIL,
            interests=Counter(golf=2),
            seen={"home": [1, 2]},
        ),
        Profile(email="bob@example.org"),
    ],
    AdStats: [AdStats(impressions=1000, clicks=12, arm="control")],
}
