from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import (
    AnyUrl,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    computed_field,
    confloat,
    conlist,
    field_validator,
    model_validator,
)


class RunLengths(BaseModel):
    counts: list[int] | str
    size: tuple[int, int]


class CocoAnnotation(BaseModel):
    id: int
    category_id: int
    bbox: conlist(float, min_length=4, max_length=4)
    segmentation: list[list[float]] | RunLengths
    iscrowd: Literal[0, 1] = 0


class CocoImage(BaseModel):
    id: int
    file_name: str
    width: PositiveInt
    height: PositiveInt
    coco_url: AnyUrl | None = None
    date_captured: datetime | None = None
    annotations: list[CocoAnnotation] = []


class Box(BaseModel):
    xmin: confloat(ge=0, le=1)
    ymin: confloat(ge=0, le=1)
    xmax: confloat(ge=0, le=1)
    ymax: confloat(ge=0, le=1)

    @model_validator(mode="after")
    def corners_are_in_order(self):
        if self.xmin > self.xmax or self.ymin > self.ymax:
            raise ValueError("the corners are swapped")
        return self

    @computed_field
    @property
    def area(self) -> float:
        return (self.xmax - self.xmin) * (self.ymax - self.ymin)


class Detections(BaseModel):
    path: Path
    boxes: list[Box]
    labels: list[str]
    scores: list[float]

    @model_validator(mode="after")
    def one_label_and_score_a_box(self):
        assert len(self.boxes) == len(self.labels) == len(self.scores)
        return self


class Visibility(IntEnum):
    ABSENT = 0
    HIDDEN = 1
    VISIBLE = 2


class Keypoint(NamedTuple):
    x: float
    y: float
    visibility: Visibility = Visibility.VISIBLE


@dataclass
class Pose:
    person: int
    keypoints: dict[str, Keypoint | None]
    track: list[int] = field(default_factory=list)


class RawImage(BaseModel):
    height: int = Field(gt=0)
    width: int = Field(gt=0)
    channels: Literal[1, 3] = 3
    data: bytes

    @model_validator(mode="after")
    def data_fills_the_image(self):
        if len(self.data) != self.height * self.width * self.channels:
            raise ValueError("the data has the wrong size")
        return self


class Embedded(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    key: str
    embedding: np.ndarray


class Upload(BaseModel):
    media_type: Literal["image/png", "image/jpeg"]
    data: Base64Bytes
    tags: set[str] = set()

    @field_validator("tags")
    @classmethod
    def lower_case(cls, tags):
        return {tag.lower() for tag in tags}


EXAMPLES = {
    CocoImage: [
        CocoImage(
            id=397133,
            file_name="000000397133.jpg",
            width=640,
            height=427,
            coco_url="http://example.com/val2017/000000397133.jpg",
            date_captured="2013-11-14 17:02:52Z",
            annotations=[
                {"id": 1, "category_id": 18, "bbox": [1, 2, 3.5, 4], "segmentation": [[1.1, 2]]},
                {
                    "id": 2,
                    "category_id": 1,
                    "bbox": [0, 0, 9, 9],
                    "segmentation": {"counts": [272, 2, 4], "size": [427, 640]},
                    "iscrowd": 1,
                },
            ],
        ),
        CocoImage(id=2, file_name="empty.jpg", width=1, height=1),
    ],
    Detections: [
        Detections(
            path="frames/0001.png",
            boxes=[Box(xmin=0, ymin=0.25, xmax=0.5, ymax=1)],
            labels=["dog"],
            scores=[0.875],
        )
    ],
    Pose: [Pose(7, {"nose": Keypoint(10.5, 20.0), "left_ear": None}, [3, 4])],
    RawImage: [RawImage(height=2, width=1, data=bytes(range(250, 256)))],
    Embedded: [Embedded(key="a", embedding=np.array([0.5, -1, 2], np.float32))],
    Upload: [Upload(media_type="image/png", data=b"iVBORw0KGgo=", tags={"Cat", "pet"})],
}
