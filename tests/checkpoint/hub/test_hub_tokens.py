"""Whose token is sent, how a login is renewed, and what is said when a token fails."""

import configparser
import json
import time

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _auth

from checkpoint.hub.hub_user import MODEL, contents
from checkpoint.hub.mock_hub import Fault

HOUR = 3600
# Each needs escaping in a form.
REFRESH, NEXT_REFRESH = "refresh+1=&%", "refresh 2;#"


class Home:
    """The files of `hf auth login`, written and read by huggingface_hub itself."""

    def __init__(self, user, monkeypatch):
        self.token_file = user.cache.parent / "token"
        self.stored = user.cache.parent / "stored_tokens"
        monkeypatch.setattr(constants, "HF_STORED_TOKENS_PATH", str(self.stored))

    def log_in(self, name, token, lasts=None, is_active=True):
        expiry = {} if lasts is None else {"expires_at": int(time.time()) + lasts}
        refresh = {} if lasts is None else {"refresh_token": REFRESH}
        _auth._save_token(token, name, **expiry, **refresh)
        if is_active:
            _auth._write_secret(self.token_file, token)

    def logins(self):
        return _auth._read_stored_tokens_full()


@pytest.fixture
def home(user, monkeypatch):
    return Home(user, monkeypatch)


def tokens_seen(hub):
    at_hub = (seen for seen in hub.seen if not seen.at_store and seen.path != "/github")
    return {seen.authorization and seen.authorization.removeprefix("Bearer ") for seen in at_hub}


def grant(hub, key=REFRESH, **fields):
    hub.grants[key] = {"access_token": "fresh", "expires_in": 720 * HOUR} | fields


@pytest.mark.parametrize(
    "variables, token",
    [
        ({}, "of-home"),
        ({"HF_PROFILE": ""}, "of-home"),
        ({"HF_PROFILE": "wörk.v2"}, "of-work"),
        ({"HF_PROFILE": "wörk.v2", "HF_TOKEN": "other", "HF_OIDC_RESOURCE": "a/b"}, "of-work"),
        ({"HF_PROFILE": "wörk.v2", "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}, None),
        ({"HF_PROFILE": "pasted", "HF_TOKEN": "other"}, None),
        ({"HF_TOKEN": " \n"}, "of-home"),
    ],
)
def test_a_profile_wins_over_every_other_source(hub, user, home, variables, token):
    home.log_in("pasted", "of-nobody")
    home.log_in("oauth-wörk.v2", "of-work", lasts=720 * HOUR)
    home.log_in("oauth-home", "of-home", lasts=720 * HOUR)
    user.fetch(**variables)
    assert tokens_seen(hub) == {token}
    assert hub.forms == []


def test_an_unknown_profile_is_named_with_the_known_ones(hub, user, home):
    home.log_in("oauth-work", "of-work")
    hub.gate_token = "of-work"
    assert "HF_PROFILE is 'wrok', but the stored profiles are work" in user.error(HF_PROFILE="wrok")


@pytest.mark.parametrize("lasts", [-HOUR, HOUR], ids=["expired", "about to"])
def test_a_login_is_renewed_and_saved_for_huggingface_hub(hub, user, home, lasts):
    home.log_in("other 100%", "untouched")
    home.log_in("oauth-me", "old", lasts)
    grant(hub, refresh_token=NEXT_REFRESH)
    assert contents(user.fetch()) == MODEL
    assert tokens_seen(hub) == {"fresh"}
    assert hub.forms == [
        {
            "grant_type": "refresh_token",
            "refresh_token": REFRESH,
            "client_id": constants.DEVICE_CODE_OAUTH_CLIENT_ID,
            "path": "/oauth/token",
            "token": None,
        }
    ]
    logins = home.logins()
    assert abs(int(logins["oauth-me"].pop("expires_at")) - time.time() - 720 * HOUR) < HOUR
    assert logins == {
        "oauth-me": {"hf_token": "fresh", "refresh_token": NEXT_REFRESH},
        "other 100%": {"hf_token": "untouched"},
    }
    assert home.token_file.read_text() == "fresh"
    assert {path.stat().st_mode & 0o777 for path in (home.token_file, home.stored)} == {0o600}


def test_renewing_a_profile_leaves_the_active_login(hub, user, home):
    home.log_in("oauth-work", "old", lasts=-HOUR)
    home.log_in("oauth-home", "of-home")
    grant(hub)
    user.fetch(HF_PROFILE="work")
    assert tokens_seen(hub) == {"fresh"}
    assert home.logins()["oauth-work"]["refresh_token"] == REFRESH
    assert home.token_file.read_text() == "of-home"


def test_simultaneous_starts_spend_the_refresh_token_once(hub, user, home):
    home.log_in("oauth-me", "old", lasts=-HOUR)
    grant(hub, refresh_token=NEXT_REFRESH)
    hub.faults["token"].append(Fault(stall_after=0))
    first = user.start()
    assert hub.stalled.wait(30)
    second = user.start()
    assert "Waiting for another renewal" in second.stderr.readline()
    hub.released.set()
    user.finish(first)
    user.finish(second)
    assert (tokens_seen(hub), len(hub.forms)) == ({"fresh"}, 1)


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_login_that_cannot_be_renewed_is_called_expired(hub, user, home, is_gated):
    home.log_in("oauth-me", "old-secret", lasts=-HOUR)
    before = home.stored.read_bytes()
    if is_gated:
        hub.gate_token = "another"
    else:
        hub.dead_tokens.add("old-secret")
    message = user.error()
    assert "has expired" in message and "invalid_grant" in message and "hf auth login" in message
    assert "spelling" not in message
    assert not [secret for secret in ("old-secret", REFRESH) if secret in message + user.log]
    assert home.stored.read_bytes() == before


def test_a_login_that_still_lasts_outlives_a_failed_renewal(hub, user, home):
    home.log_in("oauth-me", "old", lasts=HOUR)
    hub.faults["token"].append(Fault(status=503, body=b"<h1>Busy</h1>"))
    assert contents(user.fetch()) == MODEL
    assert tokens_seen(hub) == {"old"}
    assert "could not be renewed" in user.log


def test_a_refresh_token_follows_no_redirect(hub, user, home):
    home.log_in("oauth-me", "old", lasts=HOUR)
    hub.faults["token"].append(Fault(status=307, headers={"Location": f"{hub.store_url}/away"}))
    user.fetch()
    assert [form["path"] for form in hub.forms] == ["/oauth/token"]


def test_offline_mode_renews_nothing(hub, user, home):
    folder = user.fetch()
    home.log_in("oauth-me", "old", lasts=-HOUR)
    assert user.fetch(HF_HUB_OFFLINE=1) == folder
    assert hub.forms == []


def test_damaged_logins_cost_only_themselves(hub, user, home):
    home.log_in("oauth-me", "active", lasts=-HOUR)
    home.stored.write_text("[oauth-me]\nhf_token is active\n")
    with pytest.raises(configparser.Error):
        configparser.ConfigParser().read(home.stored)
    user.fetch()
    assert tokens_seen(hub) == {"active"}
    assert "line 2 of" in user.log


def test_a_token_that_the_hub_refuses_is_not_a_missing_model(hub, user):
    hub.dead_tokens.add("revoked-secret")
    message = user.error(HF_TOKEN="revoked-secret")
    assert "does not accept your token (HF_TOKEN)" in message
    assert "spelling" not in message and "revoked-secret" not in message


def test_a_token_that_is_held_back_is_mentioned(hub, user):
    hub.gate_token = "good"
    message = user.error(HF_TOKEN="good", HF_HUB_DISABLE_IMPLICIT_TOKEN=1)
    assert "no token is sent because of HF_HUB_DISABLE_IMPLICIT_TOKEN" in message


def test_a_ci_job_trades_its_id_token(hub, user):
    grant(hub, "proof")
    user.fetch(HF_OIDC_RESOURCE="owner/tiny", HF_OIDC_ID_TOKEN="proof", HF_TOKEN="other")
    assert tokens_seen(hub) == {"fresh"}
    assert hub.forms == [
        {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": "proof",
            "resource": "owner/tiny",
            "path": "/oauth/token",
            "token": None,
        }
    ]


def test_a_github_job_asks_for_its_id_token(hub, user):
    grant(hub, f"Bearer of-the-job for {hub.url}")
    user.fetch(
        HF_OIDC_RESOURCE="owner/tiny",
        GITHUB_ACTIONS="true",
        ACTIONS_ID_TOKEN_REQUEST_URL=f"{hub.url}/github?api-version=2",
        ACTIONS_ID_TOKEN_REQUEST_TOKEN="of-the-job",
    )
    assert tokens_seen(hub) == {"fresh"}


@pytest.mark.parametrize("proof", ["", "unknown"])
def test_a_ci_job_without_a_grant_uses_no_other_token(hub, user, proof):
    assert "HF_OIDC_RESOURCE" in user.error(
        HF_OIDC_RESOURCE="a/b", HF_OIDC_ID_TOKEN=proof, HF_TOKEN="other"
    )
    assert hub.seen == []


@pytest.mark.parametrize("answer", [[], 7, {"access_token": 7}, {"error": {}}])
def test_an_answer_that_is_no_grant_is_an_error(hub, user, answer):
    hub.faults["token"].append(Fault(status=200, body=json.dumps(answer).encode()))
    assert "/oauth/token answered" in user.error(HF_OIDC_RESOURCE="a/b", HF_OIDC_ID_TOKEN="proof")
