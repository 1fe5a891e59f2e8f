from __future__ import annotations

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, Field, HttpUrl, Json, JsonValue, RootModel, model_validator
from typing_extensions import TypedDict


class Role(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class FunctionCall(BaseModel):
    name: str = Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")
    arguments: dict[str, Any] = {}


class ToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: FunctionCall


class Message(BaseModel):
    role: Role
    content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def tool_messages_answer_a_call(self):
        if self.role is Role.TOOL and self.tool_call_id is None:
            raise ValueError("a tool message needs a tool_call_id")
        return self


class Transcript(BaseModel):
    messages: list[Message] = Field(min_length=1)
    created: datetime
    metadata: dict[str, JsonValue] = Field(default_factory=dict)


class TextBlock(BaseModel):
    type: Literal["text"] = "text"
    text: str


class ImageBlock(BaseModel):
    type: Literal["image"] = "image"
    url: HttpUrl
    detail: Literal["low", "high", "auto"] = "auto"


class Turn(BaseModel):
    role: Literal["user", "assistant"]
    content: str | list[Annotated[TextBlock | ImageBlock, Field(discriminator="type")]]


class Answer(BaseModel):
    blocks: list[TextBlock | ImageBlock]
    stop_reason: Literal["end_turn", "max_tokens", "tool_use", None] = None


class PlainMessage(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str
    name: NotRequired[str]


class Preference(TypedDict):
    prompt: list[PlainMessage]
    chosen: str
    rejected: str
    margin: NotRequired[float | None]


class Conversation(RootModel[list[PlainMessage]]):
    pass


class ToolResult(BaseModel):
    call_id: str
    output: Json[dict[str, int]]
    is_error: bool = False


class TokenChoice(BaseModel):
    token: str
    logprob: float = Field(le=0)
    bytes: list[int] | None = None
    top: list[tuple[str, float]] = []


class Completion(BaseModel):
    id: str
    tokens: list[TokenChoice]
    usage: dict[Literal["prompt", "completion"], int]


WEATHER = ToolCall(
    id="call_1", function=FunctionCall(name="weather", arguments={"city": "Kyōto", "days": [1, 2]})
)
EXAMPLES = {
    Transcript: [
        Transcript(
            messages=[
                Message(role="user", content="Will it rain? ☔"),
                Message(role="assistant", tool_calls=[WEATHER]),
                Message(role="tool", content='{"rain": true}', tool_call_id="call_1"),
                Message(role="assistant", content="", tool_calls=[]),
            ],
            created=datetime(2024, 5, 1, 12, tzinfo=UTC),
            metadata={"temperature": 0.7, "tags": ["demo"], "user": None},
        )
    ],
    Turn: [
        Turn(role="user", content="hello"),
        Turn(role="user", content=[TextBlock(text="?"), ImageBlock(url="https://example.com/a")]),
    ],
    Answer: [
        Answer(blocks=[ImageBlock(url="https://example.com"), TextBlock(text="A cat.")]),
        Answer(blocks=[], stop_reason="max_tokens"),
    ],
    Preference: [
        {"prompt": [{"role": "user", "content": "2+2"}], "chosen": "4", "rejected": "5"},
        {
            "prompt": [{"role": "user", "content": "hi", "name": "ann"}],
            "chosen": "Hello!",
            "rejected": "",
            "margin": None,
        },
    ],
    Conversation: [Conversation([{"role": "system", "content": "Be brief."}]), Conversation([])],
    ToolResult: [ToolResult(call_id="call_1", output='{"rows": 3}')],
    Completion: [
        Completion(
            id="cmpl-1",
            tokens=[
                TokenChoice(token="Hi", logprob=-0.25, bytes=[72, 105], top=[("Hey", -1.5)]),
                TokenChoice(token="<end>", logprob=0),
            ],
            usage={"prompt": 12, "completion": 2},
        )
    ],
}
