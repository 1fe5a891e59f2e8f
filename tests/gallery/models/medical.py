from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PastDate, SecretStr, model_validator

import typedrecord as tr


class Sex(Enum):
    FEMALE = "female"
    MALE = "male"
    OTHER = "other"


class HumanName(BaseModel):
    family: str | None = None
    given: list[str] | None = None


class Patient(BaseModel):
    model_config = ConfigDict(use_enum_values=True, str_strip_whitespace=True)

    resource_type: Literal["Patient"] = Field("Patient", alias="resourceType")
    name: list[HumanName] | None = None
    gender: Sex
    birth_date: PastDate = Field(alias="birthDate")
    deceased: bool | datetime = False


class Coding(BaseModel):
    system: str
    code: str = Field(pattern=r"^[A-Z]\d{2}(\.\d{1,2})?$")


class Quantity(BaseModel):
    value: Decimal
    unit: str


class LabResult(BaseModel):
    code: Coding
    quantity: Quantity | None = None
    text: str | None = None
    components: list["LabResult"] | None = None

    @model_validator(mode="after")
    def has_exactly_one_value(self):
        if (self.quantity is None) == (self.text is None):
            raise ValueError("give either a quantity or a text")
        return self


class Scan(BaseModel):
    volume: Annotated[tr.Array[np.int16], tr.Shape(None, None, None)]
    mask: Annotated[tr.Array[np.bool_], tr.Shape(None, None, None)] | None = None
    spacing: tuple[float, float, float]

    @model_validator(mode="after")
    def mask_covers_the_volume(self):
        if self.mask is not None and self.mask.shape != self.volume.shape:
            raise ValueError("the mask has another shape")
        return self


class Insured(BaseModel):
    member: str
    social_security_number: SecretStr


@dataclass
class Visit:
    admitted: date
    diagnoses: list[Coding]


@dataclass
class IntensiveStay(Visit):
    vitals: dict[str, list[tuple[int, float]]]
    died: bool | None = None


DIABETES = Coding(system="icd-10", code="E11.9")
GLUCOSE = LabResult(code=DIABETES, quantity=Quantity(value="6.30", unit="mmol/L"))
EXAMPLES = {
    Patient: [
        Patient(name=[{"given": ["Zoë"]}, {}], gender="female", birthDate="1974-12-25"),
        Patient(gender=Sex.MALE, birthDate="1931-01-02", deceased="2015-02-14T13:42:00+10:00"),
    ],
    LabResult: [GLUCOSE, LabResult(code=DIABETES, text="panel", components=[GLUCOSE])],
    Scan: [Scan(volume=np.full((1, 2, 2), -1000, np.int16), spacing=(2.5, 0.75, 0.75))],
    Insured: [Insured(member="m1", social_security_number="000-00-0000")],
    IntensiveStay: [
        IntensiveStay(date(2020, 4, 1), [DIABETES], {"pulse": [(0, 88.0), (60, 91.5)]})
    ],
}
