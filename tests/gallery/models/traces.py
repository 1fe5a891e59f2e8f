from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field, PrivateAttr, StringConstraints

TraceId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
Attributes = dict[str, str | bool | int | float | list[str]]


class SpanEvent(BaseModel):
    name: str
    time_unix_nano: int = Field(ge=0)
    attributes: Attributes = {}


class Span(BaseModel):
    trace_id: TraceId
    span_id: bytes = Field(min_length=8, max_length=8)
    parent_id: bytes | None = None
    attributes: Attributes = {}
    events: list[SpanEvent] = []


class CallTree(BaseModel):
    function: str
    elapsed: timedelta
    children: list[CallTree] = []


class Level(IntEnum):
    DEBUG = 10
    INFO = 20
    ERROR = 40


@dataclass(slots=True, kw_only=True)
class LogLine:
    at: datetime
    level: Level = Level.INFO
    message: str
    context: dict[str, Any] = field(default_factory=dict)
    stack: list[tuple[str, int, str]] | None = None


class StructuredLog(BaseModel):
    model_config = ConfigDict(extra="allow")

    timestamp: datetime = Field(alias="@timestamp")
    message: str


class Histogram(BaseModel):
    name: str
    labels: dict[str, str]
    bounds: list[float]
    counts: list[int]
    _total: int = PrivateAttr(0)

    def model_post_init(self, context):
        if len(self.counts) != len(self.bounds) + 1:
            raise ValueError("there is one more bucket than bounds")
        self._total = sum(self.counts)


class Flow(BaseModel):
    source: tuple[IPv4Address, int]
    network: IPv4Network
    protocol: Literal["tcp", "udp", 1]
    transferred: ByteSize


NOW = datetime(2025, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
EXAMPLES = {
    Span: [
        Span(
            trace_id="4bf92f3577b34da6a3ce929d0e0e4736",
            span_id=bytes.fromhex("00f067aa0ba902b7"),
            attributes={"http.status": 200, "ok": True, "ratio": 1.0, "hosts": ["a"], "id": "7"},
            events=[SpanEvent(name="retry", time_unix_nano=1735787045678901234)],
        )
    ],
    CallTree: [
        CallTree(
            function="main",
            elapsed=2,
            children=[
                {"function": "f", "elapsed": 0.5, "children": [{"function": "g", "elapsed": 0}]}
            ],
        )
    ],
    LogLine: [
        LogLine(at=NOW, message="started"),
        LogLine(
            at=NOW,
            level=Level.ERROR,
            message="failed\n",
            context={"attempt": 3, "peer": {"port": 443}},
            stack=[("app.py", 12, "main")],
        ),
    ],
    StructuredLog: [StructuredLog(**{"@timestamp": NOW, "message": "hi", "pod": "web-1"})],
    Histogram: [Histogram(name="latency", labels={"job": "api"}, bounds=[0.5], counts=[9, 1])],
    Flow: [
        Flow(source=("10.0.0.1", 443), network="10.0.0.0/8", protocol="tcp", transferred="3KiB"),
        Flow(source=("10.0.0.2", 0), network="10.0.0.2/32", protocol=1, transferred=0),
    ],
}
