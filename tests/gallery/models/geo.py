from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, Optional, Union

from pydantic import AnyUrl, BaseModel, Field, NaiveDatetime, field_validator

Longitude = Annotated[float, Field(ge=-180, le=180)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Position = tuple[Longitude, Latitude] | tuple[Longitude, Latitude, float]


class Point(BaseModel):
    type: Literal["Point"]
    coordinates: Position


class Polygon(BaseModel):
    type: Literal["Polygon"]
    coordinates: list[list[tuple[Longitude, Latitude]]]


class Collection(BaseModel):
    type: Literal["GeometryCollection"]
    geometries: list[Geometry]


Geometry = Annotated[Point | Polygon | Collection, Field(discriminator="type")]


class Feature(BaseModel):
    type: Literal["Feature"] = "Feature"
    id: Union[int, str, None] = None  # noqa: UP007
    geometry: Optional[Geometry]  # noqa: UP045
    properties: dict[str, Any] | None = None


class Ring(BaseModel):
    points: list[tuple[Longitude, Latitude]] = Field(min_length=4)

    @field_validator("points")
    @classmethod
    def is_closed(cls, points):
        if points[0] != points[-1]:
            raise ValueError("the ring is not closed")
        return points


class TaxiTrip(BaseModel):
    pickup: NaiveDatetime
    duration: timedelta = Field(ge=timedelta(0))
    passengers: int | None = Field(None, ge=0, le=9)
    route: list[tuple[NaiveDatetime, Latitude, Longitude]] = []


class Asset(BaseModel):
    href: AnyUrl
    roles: list[str] | None = None


class Scene(BaseModel):
    bbox: tuple[float, float, float, float]
    cloud_cover: float | None = Field(None, alias="eo:cloud_cover")
    assets: dict[str, Asset]


@dataclass
class WeatherDay:
    station: str
    day: date
    hourly: list[float | None]
    sunrise: datetime | None = None


SQUARE = [(0, 0), (1, 0), (1, 1), (0, 0)]
EXAMPLES = {
    Feature: [
        Feature(id=7, geometry={"type": "Point", "coordinates": (2.5, 48.75, 35)}, properties={}),
        Feature(
            id="7",
            geometry={
                "type": "GeometryCollection",
                "geometries": [{"type": "Polygon", "coordinates": [SQUARE]}],
            },
        ),
        Feature(geometry=None, properties={"name": "Null Island", "height": None}),
    ],
    Ring: [Ring(points=SQUARE)],
    TaxiTrip: [
        TaxiTrip(pickup="2019-03-10T02:30", duration=600, route=[("2019-03-10T02:31", 40.75, -74)])
    ],
    Scene: [
        Scene(
            bbox=(5, 45, 6, 46),
            assets={"B04": Asset(href="https://example.com/B04.tif", roles=["data"])},
            **{"eo:cloud_cover": 12.5},
        )
    ],
    WeatherDay: [WeatherDay("EGLL", date(2023, 1, 1), [4.5, None, -0.5], datetime(2023, 1, 1, 8))],
}
