from datetime import UTC, datetime
from http import HTTPStatus
from typing import Annotated, Any, Generic, Literal, Required, TypeVar

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Discriminator,
    Field,
    NameEmail,
    PlainSerializer,
    RootModel,
    Tag,
    model_validator,
)
from typing_extensions import TypedDict

Item = TypeVar("Item")
Seconds = Annotated[datetime, PlainSerializer(lambda at: int(at.timestamp()), return_type=int)]


class User(BaseModel):
    id: int = Field(validation_alias=AliasChoices("id", "user_id"))
    city: str | None = Field(None, validation_alias=AliasPath("address", "city"))
    created: Seconds = Field(serialization_alias="createdAt")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None


class RpcRequest(BaseModel):
    jsonrpc: Literal["2.0"] = "2.0"
    id: int | str | None = None
    method: str
    params: list[Any] | dict[str, Any] | None = None


class HttpExchange(TypedDict, total=False):
    status: Required[HTTPStatus]
    headers: list[tuple[str, str]]
    body: bytes | None


class Pushed(BaseModel):
    ref: str
    commits: list[str]


class Starred(BaseModel):
    stars: int


def event_name(event):
    pushed = "ref" in event if isinstance(event, dict) else isinstance(event, Pushed)
    return "push" if pushed else "star"


class Webhook(BaseModel):
    event: Annotated[
        Annotated[Pushed, Tag("push")] | Annotated[Starred, Tag("star")], Discriminator(event_name)
    ]


class Mail(BaseModel):
    sender: NameEmail = Field(alias="from")
    subject: str

    @model_validator(mode="before")
    @classmethod
    def accept_the_old_name(cls, data):
        if isinstance(data, dict) and "title" in data:
            data = {**data, "subject": data["title"]}
        return data


class Sku(RootModel[str]):
    root: str = Field(min_length=3)


class Stock(RootModel[dict[str, int]]):
    pass


class Product(BaseModel):
    sku: Sku
    related: list[Sku] = []
    stock: Stock
    extra: dict = {}


class Comment(BaseModel):
    text: str
    reply_to: "Comment | None" = None


ANN = User(user_id=1, address={"city": "Oslo"}, created=datetime(2020, 1, 1, 0, 0, 0, 5, UTC))
EXAMPLES = {
    Page[User]: [Page[User](items=[ANN], next_cursor="abc"), Page[User](items=[])],
    RpcRequest: [
        RpcRequest(id=1, method="add", params=[1, 2.0, None]),
        RpcRequest(id="1", method="get", params={"key": "a"}),
        RpcRequest(method="ping"),
    ],
    HttpExchange: [
        {"status": HTTPStatus.OK, "headers": [("ETag", "x")], "body": b"\x1f\x8b"},
        {"status": HTTPStatus.NO_CONTENT, "body": None},
        {"status": HTTPStatus.NOT_FOUND},
    ],
    Webhook: [Webhook(event={"ref": "main", "commits": ["a1"]}), Webhook(event={"stars": 5})],
    Mail: [Mail(**{"from": "Ann Lee <ann@example.com>", "title": "Lunch"})],
    Product: [Product(sku="A-1", related=["B-2"], stock={"oslo": 3}, extra={"colour": ["red"]})],
    Comment: [Comment(text="me too", reply_to=Comment(text="first"))],
}
