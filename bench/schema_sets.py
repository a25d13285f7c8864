#!/usr/bin/env python3
"""Judges structured output on public sets of schemas, which are not part of the repository.

    bench/schema_sets.py suite JSON-Schema-Test-Suite/tests/draft2020-12
    bench/schema_sets.py bench jsonschemabench/maskbench/data --count 1000

Each instance of a set goes through the masks, and replies are drawn through them at random for
jsonschema to validate. It fails if a reply or an admitted instance is invalid.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jsonschema  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parents[1]
MOST_ARRANGEMENTS = 200


@dataclass
class Case:
    name: str
    schema: Any
    # Each has `data` and `valid`.
    tests: list[dict[str, Any]]


def read_cases(kind: str, folder: Path, count: int, seed: int) -> Iterator[Case]:
    files = sorted(folder.glob("*.json"))
    if kind == "bench" and count < len(files):
        files = random.Random(seed).sample(files, count)
    for file in files:
        content = json.loads(file.read_text())
        for group in content if kind == "suite" else [content]:
            name = f"{file.stem}: {group['description']}" if kind == "suite" else file.stem
            yield Case(name, group["schema"], group.get("tests", []))


def without_formats(node: Any) -> Any:
    if isinstance(node, list):
        return [without_formats(item) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {k: v for k, v in node.items() if k != "format" or not isinstance(v, str)}
    return {k: v if k in ("enum", "const") else without_formats(v) for k, v in kept.items()}


def ways_to_read(schemas: list[Any], root: Any, depth: int = 0) -> Iterator[list[Any]]:
    """The plain schemas that apply together, in their order, for each choice of branches."""
    if not schemas or depth > 200:
        yield []
        return
    schema, rest = schemas[0], schemas[1:]
    if not isinstance(schema, dict):
        yield from ways_to_read(rest, root, depth + 1)
        return
    # A schema is taken apart, so that what it includes comes where it is named.
    if len(schema) > 1 and not schema.keys().isdisjoint(["$ref", "allOf"]):
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        names = [key for key in schema if key in ("$ref", "allOf", "properties")]
        parts = [own if key == "properties" else {key: schema[key]} for key in names]
        yield from ways_to_read([*parts, *([] if own in parts else [own]), *rest], root, depth + 1)
    elif str(schema.get("$ref", "")).startswith("#"):
        target = root
        for key in unquote(schema["$ref"]).split("/")[1:]:
            key = key.replace("~1", "/").replace("~0", "~")
            target = target[int(key)] if isinstance(target, list) else target.get(key, {})
        yield from ways_to_read([target, *rest], root, depth + 1)
    elif "allOf" in schema:
        yield from ways_to_read([*schema["allOf"], *rest], root, depth + 1)
    else:
        for picked in itertools.product(*choices_in(schema)):
            for others in ways_to_read([*rest, *picked], root, depth + 1):
                yield [schema, *others]


def choices_in(schema: dict[str, Any]) -> list[list[Any]]:
    choices = []
    for key, value in schema.items():
        if key in ("anyOf", "oneOf"):
            choices.append(value)
        elif key == "if":
            choices.append([{"allOf": [value, schema.get("then")]}, schema.get("else")])
        elif key in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needs in value.items():
                then = {"required": needs} if isinstance(needs, list) else needs
                choices.append([{"allOf": [{"required": [name]}, then]}, None])
    return choices


class Arranger:
    """Puts an instance's properties into the schema's order, drops the undeclared ones, and
    writes 1.0 as 1."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self.validator = validator_for(root)

    def fits(self, value: Any, schemas: list[Any]) -> bool:
        plain = [{k: v for k, v in s.items() if k not in ("anyOf", "oneOf")} for s in schemas]
        return all(self.validator.evolve(schema=schema).is_valid(value) for schema in plain)

    def arranged(self, value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, dict | list):
            return int(value) if isinstance(value, float) and value.is_integer() else value
        ways = itertools.islice(ways_to_read(schemas, self.root), MOST_ARRANGEMENTS)
        way = next((way for way in ways if self.fits(value, way)), [])
        if isinstance(value, list):
            return [self.arranged(item, items_at(i, way)) for i, item in enumerate(value)]
        names = [name for schema in way for name in declared_names(schema)]
        is_open = not any("properties" in s or "patternProperties" in s for s in way) or any(
            s.get("additionalProperties", False) is not False for s in way
        )
        patterns = [pattern for s in way for pattern in s.get("patternProperties", {})]
        names += [n for n in value if is_open or any(re.search(p, n) for p in patterns)]
        return {n: self.arranged(value[n], members_at(n, way)) for n in names if n in value}


def declared_names(schema: dict[str, Any]) -> list[str]:
    required = schema.get("required")
    const = schema.get("const")
    return [
        *(const if isinstance(const, dict) else []),
        *schema.get("properties", {}),
        *(required if isinstance(required, list) else []),
    ]


def items_at(index: int, way: list[Any]) -> list[Any]:
    found = []
    for schema in way:
        first, rest = schema.get("prefixItems", []), schema.get("items")
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems")
        found.append(first[index] if index < len(first) else rest)
    return found


def members_at(name: str, way: list[Any]) -> list[Any]:
    found = []
    for schema in way:
        own = [schema["properties"][name]] if name in schema.get("properties", {}) else []
        own += [s for p, s in schema.get("patternProperties", {}).items() if re.search(p, name)]
        found += own or [schema.get("additionalProperties")]
    return found


def exact_multiple(_: Any, factor: float, instance: Any, __: Any) -> Iterator[Any]:
    """jsonschema divides doubles, by which 19.99 is no multiple of 0.01."""
    is_number = isinstance(instance, int | float) and not isinstance(instance, bool)
    if is_number and Fraction(repr(instance)) % Fraction(repr(factor)):
        yield jsonschema.ValidationError(f"{instance} is no multiple of {factor}")


def validator_for(schema: Any) -> Any:
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    exact = jsonschema.validators.extend(draft, {"multipleOf": exact_multiple})
    # Without its `$schema`, or a reference to the root would bring the first class back.
    is_object = isinstance(schema, dict)
    return exact({k: v for k, v in schema.items() if k != "$schema"} if is_object else schema)


class Judge:
    def __init__(self, probe: Path, samples: int) -> None:
        self.process = subprocess.Popen(
            [probe], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.samples = samples
        self.counts: Counter[str] = Counter()
        self.seconds: list[float] = []

    def ask(self, schema: Any, instances: list[Any], samples: int = 0) -> Any:
        texts = [json.dumps(instance) for instance in instances]
        request = {"kind": "schema", "text": json.dumps(schema), "check": texts, "samples": samples}
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def note(self, what: str, case: Case, detail: object = None) -> None:
        self.counts[what] += 1
        if detail is not None:
            print(f"{what} | {case.name} | {detail!s:.400}", flush=True)

    def judge(self, case: Case) -> None:
        self.note("schemas", case)
        answer = self.ask(case.schema, [test["data"] for test in case.tests], self.samples)
        if "error" in answer:
            self.note("schemas refused", case, answer["error"])
            return
        if "failure" in answer:
            self.note("schemas with a reply that failed", case, answer["failure"][-300:])
            return
        self.seconds.append(answer["seconds"])
        for test, is_admitted in zip(case.tests, answer["admits"], strict=True):
            if not test["valid"]:
                self.note("invalid instances", case)
                if is_admitted:
                    self.note("INVALID instances admitted", case, json.dumps(test["data"]))
            else:
                self.note("valid instances", case)
                if not is_admitted:
                    self.judge_banned(case, test["data"])
        for text in filter(None, answer["samples"]):
            self.judge_reply(case, text)

    def judge_banned(self, case: Case, instance: Any) -> None:
        try:
            arranged = Arranger(case.schema).arranged(instance, [case.schema])
        except Exception:  # A pattern or a reference that jsonschema cannot follow
            arranged = instance
        if self.ask(case.schema, [arranged])["admits"] == [True]:
            self.note("valid instances banned for order, undeclared properties or 1.0", case)
        elif any(self.ask(without_formats(case.schema), [instance, arranged]).get("admits", [])):
            self.note("valid instances banned for a format", case)
        else:
            self.note("valid instances banned otherwise", case, json.dumps(arranged))

    def judge_reply(self, case: Case, text: str) -> None:
        value = json.loads(text)
        try:
            error = next(validator_for(case.schema).iter_errors(value), None)
        except Exception:  # As above
            self.note("replies that jsonschema cannot judge", case)
            return
        self.note("replies", case)
        if error is not None:
            self.note("INVALID replies", case, f"{error.validator}: {error.message[-300:]}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=["suite", "bench"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1000, help="schemas to draw from the bench")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=3, help="replies for each schema")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()

    judge = Judge(arguments.build / "bin" / "grammar_probe", arguments.samples)
    for case in read_cases(arguments.kind, arguments.folder, arguments.count, arguments.seed):
        judge.judge(case)
    for what, count in sorted(judge.counts.items()):
        print(f"{count:7} {what}")
    times = sorted(judge.seconds)
    for label, share in [("median", 0.5), ("99th percentile", 0.99), ("longest", 1)]:
        print(f"{1000 * times[round(share * (len(times) - 1))]:7.1f} ms to compile, {label}")
    return int(any(what.startswith("INVALID") for what in judge.counts))


if __name__ == "__main__":
    sys.exit(main())
