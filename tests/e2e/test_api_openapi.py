"""/openapi.json has every route and field that the server reads, and no other."""

import os
import re
import subprocess

import pytest

from support.judges import on_request, python_with
from support.programs import ROOT
from support.server import DEVICE, Server

SOURCES = "".join(file.read_text() for file in (ROOT / "src" / "server").rglob("*.cpp"))
# A field that the server reads must be named somewhere in its code.
WORDS = set(re.findall(r'"([a-z][a-z0-9_]*)"', SOURCES))
FITS_NO_FIELD = [[[None]]]


@pytest.fixture(scope="module")
def document(tiny):
    return tiny.http.get("/openapi.json").json()


def properties_of(schema, document):
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    found = dict(schema.get("properties", {}))
    for part in schema.get("allOf", []) + schema.get("anyOf", []):
        found |= properties_of(part, document)
    return found


def body_of(path, document):
    return document["paths"][path]["post"]["requestBody"]["content"]["application/json"]


def check_fields(server, path, documented, bodies_with):
    """Finds the fields that are read by giving each word a value that must be an error."""
    read, refused = set(), set()
    for word in WORDS | documented.keys():
        for body in bodies_with({word: FITS_NO_FIELD}):
            response = server.http.post(path, json=body)
            assert response.status_code in (200, 400), response.text
            if response.status_code == 400:
                (refused if "is not supported" in response.text else read).add(word)
    assert read == documented.keys() - refused


def test_the_routes_are_the_servers(document):
    table = re.findall(r'\{"(GET|POST)", (?:"([^"]+)"|kModelPrefix),', SOURCES)
    routes = {(method.lower(), path or "/v1/models/{name}") for method, path in table}
    paths = document["paths"]
    assert routes == {(method, path) for path in paths for method in paths[path]}


@pytest.mark.parametrize(
    "path",
    [
        "/v1/completions",
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/generate",
        "/tokenize",
        "/detokenize",
    ],
)
def test_the_fields_are_those_that_a_route_reads(tiny, document, path):
    body = body_of(path, document)
    examples = [example["value"] for example in body["examples"].values()]
    for example in examples:
        tiny.post(path, **example)
    documented = properties_of(body["schema"], document)
    check_fields(tiny, path, documented, lambda field: [example | field for example in examples])


@pytest.mark.parametrize(
    ("path", "name", "fields"),
    [
        ("/generate", "sampling_params", {"text": "Hello"}),
        ("/v1/completions", "stream_options", {"prompt": "a", "max_tokens": 1, "stream": True}),
    ],
)
def test_so_are_the_fields_within_a_field(tiny, document, path, name, fields):
    schema = properties_of(body_of(path, document)["schema"], document)[name]
    check_fields(tiny, path, properties_of(schema, document), lambda one: [fields | {name: one}])


@pytest.fixture(scope="module")
def whole(model):
    with Server(model, "--device", DEVICE, "--max-model-len", 64) as server:
        yield server


@pytest.mark.parametrize("size", ["tiny", pytest.param("whole", marks=on_request)])
def test_schemathesis_finds_no_fault(request, size, tmp_path):
    server = request.getfixturevalue(size)
    python = python_with("schemathesis==4.32.5")
    command = [python.with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--seed=1", "--max-examples=20", "--generation-database=none", "--no-shrink"]
    # No schema can say which token ids exist, or what fits in the context.
    command += ["--checks=all", "--exclude-checks=positive_data_acceptance"]
    env = os.environ | {"SCHEMATHESIS_HOOKS": str(ROOT / "tests/e2e/schemathesis_hooks.py")}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert server.http.get("/health_generate").status_code == 200
