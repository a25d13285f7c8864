"""Names, environment variables, and the messages for what a user gets wrong."""

import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from checkpoint.hub.hub_user import INDEX, MODEL, TEXT_FILES, User, contents, index_of
from checkpoint.hub.mock_hub import REPO, Fault, MockHub

TOKEN = "hf_for_the_mock"


def test_a_folder_wins_over_a_model_of_the_same_name(hub, user):
    (user.home / REPO).mkdir(parents=True)
    assert user.fetch(REPO) == Path(REPO)
    assert hub.seen == []


def test_a_file_is_not_a_model(user):
    (user.home / "tiny.gguf").touch()
    assert "is a file; name the folder" in user.error("tiny.gguf")


@pytest.mark.parametrize(
    "name",
    ["gpt2", "a_b/c-d.1", "a/" + "b" * 96, "a/" + "b" * 97, "", "/no/such", "./a", "a/b/c", "a/"]
    + ["a--b", "a..b", "a/b.git", "a/-b", "a/b.", "a b", "~/a", "a?b", "a\\b"],
)
def test_only_names_that_huggingface_hub_allows_reach_the_hub(hub, user, name):
    try:
        validate_repo_id(name)
        expected = ("check the spelling", 1)
    except HFValidationError:
        expected = ("cannot open the folder", 0)
    message = user.error(name)
    assert expected[0] in message
    assert f"'{name}'" in message
    assert len(hub.seen) == expected[1]


@pytest.mark.parametrize("revision", ["v9", "../main", ""])
def test_a_bad_revision_is_named(user, revision):
    assert f"'{revision}'" in user.error(revision=revision)


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"tiny.gguf": b"1"}, "has no config.json"),
        (TEXT_FILES | {"pytorch_model.bin": b"1"}, "safetensors weights"),
        (TEXT_FILES | {INDEX: index_of(["gone.safetensors"])}, "lacks gone.safetensors"),
        (TEXT_FILES | {INDEX: index_of([7])}, "puts w0 in 7"),
        (TEXT_FILES | {INDEX: b"{}"}, "weight_map"),
    ],
)
def test_a_repo_that_cannot_be_served_says_why(hub, user, files, cause):
    hub.publish(files)
    assert cause in user.error()


@pytest.mark.parametrize("body", [b"<html>Log in</html>", b"[]", b'{"sha": 1}', b""])
def test_an_answer_that_is_no_listing_points_at_the_endpoint(hub, user, body):
    hub.faults["list"].append(Fault(body=body))
    assert "check HF_ENDPOINT" in user.error()


def test_a_gated_model_says_how_to_get_in(hub, user):
    hub.gate_token = TOKEN
    assert f"ask for access at {hub.url}/{REPO}, then set HF_TOKEN" in user.error()
    message = user.error(HF_TOKEN="hf_expired")
    assert "check that your token" in message
    assert "hf_expired" not in message + user.log


@pytest.mark.parametrize(
    "status, code, words",
    [
        (402, "EgressLimitReached", "You have downloaded 9 TB over the last 30 days"),
        (403, "", "Access to this resource is disabled."),
        (403, "", "Please enable access to public gated repositories in your token's settings"),
    ],
)
def test_the_hub_is_quoted_where_it_gives_a_reason(hub, user, status, code, words):
    headers = {"X-Error-Code": code, "X-Error-Message": f"{words}\x1b[2J"}
    hub.faults["list"].append(Fault(status=status, headers=headers))
    message = user.error(HF_TOKEN=TOKEN)
    assert f"{words}?[2J" in message
    assert "spelling" not in message


def test_the_token_goes_to_the_hub_alone(hub, user):
    user.fetch(HF_TOKEN=TOKEN)
    sent = {(seen.at_store, seen.authorization) for seen in hub.seen}
    assert sent == {(False, f"Bearer {TOKEN}"), (True, None)}


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"], ids=["other host", "other port"])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("step", ["list", "HEAD config.json", "GET config.json"])
def test_the_token_follows_no_redirect_even_if_it_is_asked_for(hub, user, step, status, host):
    # The store knows no such repo, and so answers 401 with a challenge.
    elsewhere = hub.store_url.replace("localhost", host) + "/elsewhere"
    hub.faults[step].append(Fault(status=status, headers={"Location": elsewhere}))
    assert TOKEN not in user.error(HF_TOKEN=TOKEN) + user.log
    assert "/elsewhere" in {seen.path for seen in hub.seen}
    assert {seen.authorization for seen in hub.seen if seen.at_store} == {None}


def test_no_link_or_local_file_that_the_hub_names_is_opened(hub, user):
    private = user.home / "private"
    private.write_bytes(MODEL["config.json"])
    hub.faults["list"].append(Fault(headers={"Link": f'<{hub.store_url}/next>; rel="next"'}))
    hub.faults["GET config.json"].append(Fault(status=302, headers={"Location": private.as_uri()}))
    assert "check HF_ENDPOINT" in user.error(HF_TOKEN=TOKEN)
    assert "/next" not in {seen.path for seen in hub.seen}


def test_the_token_comes_from_a_variable_before_a_file(hub, user):
    def sent(**variables):
        user.fetch(**variables)
        return hub.seen[-1].authorization

    user.fetch()
    (user.cache.parent / "token").write_bytes(b"\xef\xbb\xbfsaved\r\n")
    (user.home / "other").write_text("other\n")
    assert sent(HF_TOKEN="") == "Bearer saved"
    assert sent(HF_TOKEN_PATH=user.home / "other") == "Bearer other"
    assert sent(HUGGING_FACE_HUB_TOKEN="old") == "Bearer old"
    assert sent(HUGGING_FACE_HUB_TOKEN="old", HF_TOKEN="new") == "Bearer new"
    assert sent(HF_HUB_DISABLE_IMPLICIT_TOKEN=1) is None


def test_each_cache_variable_overrides_the_one_before(user):
    variables = {}
    for name, value, cache in [
        ("XDG_CACHE_HOME", user.home / "a", "a/huggingface/hub"),
        ("HF_HOME", "~/b", "b/hub"),
        ("HUGGINGFACE_HUB_CACHE", "c", "c"),
        ("HF_HUB_CACHE", user.home / "d", "d"),
        ("HF_HUB_CACHE", "$HOME/${HUGGINGFACE_HUB_CACHE}e/$UNSET/${HOME$", "ce/$UNSET/${HOME$"),
    ]:
        variables[name] = value
        assert user.fetch(**variables).parents[2] == user.home / cache


def test_a_cache_that_cannot_be_written_names_the_fix(user):
    (user.home / "file").touch()
    assert "set HF_HUB_CACHE" in user.error(HF_HUB_CACHE=user.home / "file")


def test_the_endpoint_may_end_in_a_slash(hub, user):
    assert contents(user.fetch(HF_ENDPOINT=hub.url + "/")) == MODEL


@pytest.mark.parametrize("seconds", ["1500000000", "9" * 30, "inf", "2.5", "0"])
def test_any_length_of_timeout_works(user, seconds):
    assert (
        contents(user.fetch(HF_HUB_ETAG_TIMEOUT=seconds, HF_HUB_DOWNLOAD_TIMEOUT=seconds)) == MODEL
    )


@pytest.mark.parametrize(
    "name, value",
    [("HF_HUB_ETAG_TIMEOUT", "soon"), ("HF_HUB_DOWNLOAD_TIMEOUT", "-1"), ("HF_ENDPOINT", "/srv")],
)
def test_a_senseless_value_names_its_variable(user, name, value):
    assert f"{name} is '{value}'" in user.error(**{name: value})


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_a_private_certificate_is_trusted_only_when_named(tmp_path, variable):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock"
    options = [
        "-addext",
        "subjectAltName=IP:127.0.0.1,DNS:localhost",
        "-out",
        certificate,
        "-keyout",
        key,
    ]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    with closing(MockHub((certificate, key))) as hub:
        hub.publish(MODEL)
        user = User(tmp_path, hub)
        assert "set SSL_CERT_FILE" in user.error()
        assert contents(user.fetch(**{variable: certificate})) == MODEL
