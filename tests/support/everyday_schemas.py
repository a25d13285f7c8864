"""Schemas as pydantic and zod write them for everyday models, each with an instance."""

import datetime
import decimal
import enum
import uuid
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, Field


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = Field(gt=0, lt=200, multiple_of=0.5)


class Role(enum.StrEnum):
    ADMIN = "admin"
    GUEST = "guest"


class Owner(BaseModel):
    id: uuid.UUID
    name: str = Field(min_length=1, max_length=80)
    handle: str = Field(pattern=r"^\p{L}[\p{L}\d_]*$", max_length=30)
    story: str = Field(max_length=2000)
    site: pydantic.HttpUrl
    born: datetime.date
    seen: datetime.datetime | None
    role: Role
    balance: decimal.Decimal = Field(max_digits=8, decimal_places=2)
    serial: int = Field(ge=0, le=2**64 - 1)
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=50)
    tags: set[str]
    place: tuple[float, float]
    scores: dict[str, int]
    friends: list["Owner"] = []


STORY = 'She said: "it rains".\nThen she left, with the cat and the dog, for Zürich. ' * 4
OWNER = {
    "id": "123e4567-e89b-12d3-a456-426614174000",
    "name": "Zoë O'Neil",
    "handle": "zoë_99",
    "story": STORY,
    "site": "https://example.com/people/zoe?tab=pets#top",
    "born": "2000-02-29",
    "seen": "2024-05-06T07:08:09.123Z",
    "role": "guest",
    "balance": "1234.50",
    "serial": 2**64 - 1,
    "pets": [{"kind": "dog", "weight": 12.5}, {"kind": "cat", "lives": 9}],
    "tags": ["early riser", "reads", "swims"],
    "place": [47.3769, -8.5e-05],
    "scores": {"chess": 1500, "go": -3},
    "friends": [],
}

# zod adds a pattern to each format, and the safe range to each integer.
SAFE = {"minimum": -(2**53) + 1, "maximum": 2**53 - 1}
ORDER_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "email": {
            "type": "string",
            "format": "email",
            "pattern": r"^(?!\.)(?!.*\.\.)[\w'+.-]*[\w+-]@([A-Za-z\d][A-Za-z\d-]*\.)+[A-Za-z]{2,}$",
        },
        "note": {"anyOf": [{"type": "string", "maxLength": 500}, {"type": "null"}]},
        "count": {"type": "integer", **SAFE},
        "price": {"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.25},
        "code": {"type": "string", "allOf": [{"pattern": "^A.*"}, {"pattern": ".*Z$"}]},
        "extras": {
            "type": "object",
            "propertyNames": {"type": "string"},
            "additionalProperties": {"type": "boolean"},
        },
    },
    "required": ["email", "note", "count", "price", "code", "extras"],
    "additionalProperties": False,
}
ORDER = {
    "email": "a.b+c@mail.example.org",
    "note": STORY,
    "count": -12,
    "price": 19.75,
    "code": "A to Z",
    "extras": {"gift": True},
}

EVERYDAY = {"pydantic": (Owner.model_json_schema(), OWNER), "zod": (ORDER_SCHEMA, ORDER)}
