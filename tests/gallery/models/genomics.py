from dataclasses import dataclass
from enum import Enum, IntFlag
from typing import Annotated, Literal

from annotated_types import Ge, Interval, Len
from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator
from typing_extensions import TypeAliasType, TypedDict

Bases = TypeAliasType("Bases", Annotated[str, Field(pattern="^[ACGTN]+$")])


class SamFlag(IntFlag):
    PAIRED = 1
    UNMAPPED = 4
    REVERSE = 16


class Read(BaseModel):
    name: str
    sequence: Bases
    qualities: list[Annotated[int, Interval(ge=0, le=93)]]
    flag: SamFlag = SamFlag(0)
    cigar: list[tuple[int, Literal["M", "I", "D", "S"]]] = []

    @model_validator(mode="after")
    def one_quality_a_base(self):
        if len(self.sequence) != len(self.qualities):
            raise ValueError("there is one quality for each base")
        return self


def dot_is_missing(value):
    return None if value == "." else value


class Call(BaseModel):
    genotype: tuple[int | None, int | None]
    depth: Annotated[int | None, BeforeValidator(dot_is_missing)] = None


class Variant(BaseModel):
    chrom: str = Field(alias="#CHROM")
    pos: int = Field(alias="POS", ge=1)
    ref: Bases = Field(alias="REF")
    alt: list[Bases] = Field(alias="ALT")
    info: dict[str, int | float | str | bool] = Field({}, alias="INFO")
    calls: dict[str, Call] = {}

    @field_validator("alt", mode="before")
    @classmethod
    def split_on_commas(cls, value):
        return value.split(",") if isinstance(value, str) else value


class Strand(Enum):
    FORWARD = 1
    REVERSE = -1
    UNKNOWN = None


@dataclass(frozen=True, order=True)
class Region:
    chrom: str
    start: Annotated[int, Ge(0)]
    end: int

    def __post_init__(self):
        if self.end <= self.start:
            raise ValueError("an empty region")


class Gene(BaseModel):
    symbol: str
    strand: Strand
    transcripts: dict[str, list[Region]]
    repeats: set[Region] = set()


class Protein(TypedDict):
    accession: str
    residues: Annotated[str, Len(1, 5000)]
    coordinates: list[list[tuple[float, float, float] | None]]


class Expression(BaseModel):
    barcode: str
    counts: dict[int, int]
    contacts: dict[tuple[int, int], float] = {}


VCF_ROW = {"#CHROM": "chr1", "POS": 10177, "REF": "A", "ALT": "AC,T"}
EXAMPLES = {
    Read: [Read(name="r1", sequence="ACGN", qualities=[40, 38, 2, 0], flag=17, cigar=[(4, "M")])],
    Variant: [
        Variant(
            **VCF_ROW,
            INFO={"AF": 0.425, "DB": True, "DP": 103152, "VT": "INDEL"},
            calls={"NA12878": Call(genotype=(0, None), depth=".")},
        )
    ],
    Region: [Region("chrX", 0, 100)],
    Gene: [
        Gene(symbol="TP53", strand=-1, transcripts={"t1": [Region("chr17", 5, 9)], "t2": []}),
        Gene(symbol="?", strand=None, transcripts={}, repeats={Region("chr1", 1, 2)}),
    ],
    Protein: [
        {"accession": "P04637", "residues": "ME", "coordinates": [[(1.0, 2.0, 3.0), None], []]}
    ],
    Expression: [Expression(barcode="AAAC-1", counts={7: 2, 19000: 1}, contacts={(1, 2): 0.5})],
}
