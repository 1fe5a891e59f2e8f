from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, field_validator, model_validator
from typing_extensions import TypedDict


class Tokenized(BaseModel):
    input_ids: list[int] = Field(min_length=1, max_length=512)
    attention_mask: list[Literal[0, 1]]
    token_type_ids: list[int] | None = None
    offsets: list[tuple[int, int]]

    @model_validator(mode="after")
    def lists_are_aligned(self):
        lists = [self.input_ids, self.attention_mask, self.offsets]
        if self.token_type_ids is not None:
            lists.append(self.token_type_ids)
        if len({len(each) for each in lists}) != 1:
            raise ValueError("the lists differ in length")
        return self


class Entity(BaseModel):
    start: int = Field(ge=0)
    end: int
    label: Literal["PER", "ORG", "LOC"]


class Tagged(BaseModel):
    text: str
    entities: list[Entity]

    @model_validator(mode="after")
    def entities_lie_in_the_text(self):
        for entity in self.entities:
            if not entity.start < entity.end <= len(self.text):
                raise ValueError("an entity lies outside the text")
        return self


class Answers(TypedDict):
    text: list[str]
    answer_start: list[int]


class Squad(TypedDict):
    id: str
    context: str
    question: str
    answers: Answers


class MultipleChoice(BaseModel):
    question: str
    choices: list[str] = Field(min_length=2)
    answer: int

    @field_validator("question")
    @classmethod
    def is_not_blank(cls, question):
        if not question.strip():
            raise ValueError("a blank question")
        return question.strip()

    @model_validator(mode="after")
    def answer_is_a_choice(self):
        if not 0 <= self.answer < len(self.choices):
            raise ValueError("no such choice")
        return self


@dataclass
class Parse:
    label: str
    children: "list[Parse | str]"


class Hit(NamedTuple):
    document: str
    score: float
    highlights: tuple[tuple[int, int], ...] = ()


class Retrieval(BaseModel):
    query: str
    hits: list[Hit]
    judgements: dict[str, bool | None] = {}
    simhash: int = Field(0, ge=0, lt=2**64)


def locally_defined():
    class Sentence(BaseModel):
        language: str = Field(min_length=2, max_length=3)
        text: str

    @dataclass
    class Translation:
        source: Sentence
        targets: list[Sentence]

    english, thai = Sentence(language="en", text="Hello"), Sentence(language="th", text="สวัสดี")
    return {Translation: [Translation(english, [thai])]}


EXAMPLES = {
    Tokenized: [Tokenized(input_ids=[101, 102], attention_mask=[1, 0], offsets=[(0, 0), (0, 2)])],
    Tagged: [Tagged(text="Ann left 東京", entities=[Entity(start=9, end=11, label="LOC")])],
    Squad: [
        {
            "id": "56be",
            "context": "Denver won.",
            "question": "Who won?",
            "answers": {"text": ["Denver"], "answer_start": [0]},
        }
    ],
    MultipleChoice: [MultipleChoice(question="2 + 2? ", choices=["3", "4"], answer=1)],
    Parse: [Parse("S", [Parse("NP", ["dogs"]), "bark"])],
    Retrieval: [
        Retrieval(
            query="tfrecord",
            hits=[Hit("d1", 12.5, ((0, 8),)), Hit("d2", 3)],
            judgements={"d1": True, "d2": None},
            simhash=2**64 - 59,
        )
    ],
    **locally_defined(),
}
