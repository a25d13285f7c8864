"""Downloads that break, stall or arrive damaged."""

import os
import pty
import re
import time

import pytest
from huggingface_hub import scan_cache_dir

from checkpoint.hub.hub_user import MODEL, WEIGHT_BYTES, WEIGHTS, contents, wait_until, weights
from checkpoint.hub.mock_hub import Fault

GET_WEIGHTS = f"GET {WEIGHTS}"
PART = WEIGHT_BYTES // 10


def ranges(hub):
    return [seen.range for seen in hub.downloads_of(WEIGHTS)]


def test_a_download_resumes_as_long_as_it_advances(hub, user):
    cuts = 8
    hub.faults[GET_WEIGHTS] += [Fault(cut_after=PART)] * cuts
    assert contents(user.fetch()) == MODEL
    assert ranges(hub) == [None] + [f"bytes={PART * (i + 1)}-" for i in range(cuts)]


def test_a_body_that_ends_early_without_an_error_is_resumed(hub, user):
    hub.faults[GET_WEIGHTS].append(Fault(body=MODEL[WEIGHTS][:PART]))
    assert contents(user.fetch()) == MODEL
    assert ranges(hub) == [None, f"bytes={PART}-"]


def test_a_server_may_ignore_the_range(hub, user):
    hub.faults[GET_WEIGHTS] += [Fault(cut_after=PART), Fault(ignores_range=True)]
    assert contents(user.fetch()) == MODEL
    assert len(ranges(hub)) == 2


def test_retries_end_when_a_download_never_advances(hub, user):
    hub.faults[GET_WEIGHTS] += [Fault(cut_after=PART, ignores_range=True)] * 100
    assert WEIGHTS in user.error()
    assert len(ranges(hub)) < 10
    assert not user.blob.exists()


def test_a_killed_download_leaves_a_sound_cache_and_resumes(hub, user):
    hub.faults[GET_WEIGHTS].append(Fault(stall_after=PART))
    with user.start() as process:
        wait_until(lambda: user.partial_blob.exists() and user.partial_blob.stat().st_size == PART)
        process.kill()
    assert not user.blob.exists()
    assert scan_cache_dir(user.cache).warnings == []
    assert "no whole copy" in user.error(HF_HUB_OFFLINE=1)

    assert contents(user.fetch()) == MODEL
    assert ranges(hub) == [None, f"bytes={PART}-"]
    assert list(user.cache.rglob("*.incomplete")) == []


@pytest.mark.parametrize(
    "left_over, requests",
    [(bytes(PART), 2), (bytes(WEIGHT_BYTES + 1), 1), (MODEL[WEIGHTS], 0)],
    ids=["damaged", "too long", "whole"],
)
def test_what_an_earlier_run_left_is_checked(hub, user, left_over, requests):
    user.partial_blob.parent.mkdir(parents=True)
    user.partial_blob.write_bytes(left_over)
    assert contents(user.fetch()) == MODEL
    assert len(ranges(hub)) == requests


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_file_with_the_wrong_hash_is_never_kept(hub, user, name):
    damaged = weights(9)[: len(MODEL[name])]
    hub.faults[f"GET {name}"].append(Fault(body=damaged))
    assert f"{name} does not match its hash" in user.error()
    assert damaged not in contents(user.cache).values()
    assert contents(user.fetch()) == MODEL


def test_a_body_longer_than_announced_is_refused(hub, user):
    hub.faults[GET_WEIGHTS].append(Fault(body=MODEL[WEIGHTS] * 2))
    assert f"longer than the {WEIGHT_BYTES} bytes" in user.error()


@pytest.mark.parametrize("step", ["list", f"HEAD {WEIGHTS}", GET_WEIGHTS])
def test_a_server_error_is_retried(hub, user, step):
    hub.faults[step].append(Fault(status=503, body=b"<h1>Busy</h1>"))
    assert contents(user.fetch()) == MODEL
    assert "HTTP 503" in user.log


@pytest.mark.parametrize(
    "step, headers",
    [
        ("list", {"Retry-After": 1}),
        (f"HEAD {WEIGHTS}", {"RateLimit": '"resolvers";r=0;t=0'}),
        (GET_WEIGHTS, {"RateLimit": '"resolvers";r=0;t=0'}),
    ],
)
def test_a_rate_limit_is_waited_out(hub, user, step, headers):
    hub.faults[step].append(Fault(status=429, headers=headers))
    started = time.monotonic()
    assert contents(user.fetch()) == MODEL
    assert time.monotonic() - started >= 1


@pytest.mark.parametrize(
    "headers, seconds",
    [
        ({"RateLimit": '"api";r=0;t=20'}, 21),
        ({"RateLimit": '"api" ; r = 0 ; t = 299', "Retry-After": 3}, 300),
        ({"RateLimit": '"pages";r=7;t=90, "api";t=30;r=0'}, 31),
        ({"RateLimit": '"api";r=7;t=90', "Retry-After": 200}, 200),
        ({"RateLimit": '"api";r=0;t=soon'}, 5),
    ],
)
def test_the_log_says_how_long_a_rate_limit_lasts(hub, user, headers, seconds):
    hub.faults["list"].append(Fault(status=429, headers=headers))
    with user.start() as process:
        line = process.stderr.readline()
        process.kill()
    assert re.search(rf"rate limit is reached; trying again in {seconds}(\.0)? s", line)


@pytest.mark.parametrize("seconds", [86400, 2**63 - 1])
def test_a_rate_limit_of_many_hours_ends_the_start(hub, user, seconds):
    hub.faults["list"].append(Fault(status=429, headers={"RateLimit": f'"api";r=0;t={seconds}'}))
    assert f"try again in {-(-seconds // 60)} minutes" in user.error()


def test_a_rate_limit_does_not_hold_up_a_cached_model(hub, user):
    folder = user.fetch()
    hub.faults["list"].append(Fault(status=429, headers={"RateLimit": '"api";r=0;t=300'}))
    assert user.fetch() == folder
    assert "rate limit" in user.log


def test_a_stalled_download_times_out_and_resumes(hub, user):
    hub.faults[GET_WEIGHTS].append(Fault(stall_after=PART))
    assert contents(user.fetch(HF_HUB_DOWNLOAD_TIMEOUT=1)) == MODEL
    assert ranges(hub) == [None, f"bytes={PART}-"]


def test_a_silent_hub_does_not_hold_up_a_cached_model(hub, user):
    folder = user.fetch()
    hub.faults["list"].append(Fault(stall_after=0))
    assert user.fetch(HF_HUB_ETAG_TIMEOUT=1, HF_HUB_DOWNLOAD_TIMEOUT=1000) == folder
    assert "Using the cached copy" in user.log


def fetch_slowly(hub, user, **options):
    hub.faults[GET_WEIGHTS].append(Fault(stall_after=PART))
    process = user.start(**options)
    wait_until(hub.stalled.is_set)
    time.sleep(0.3)
    hub.released.set()
    user.finish(process)


def test_a_terminal_gets_a_bar(hub, user):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as screen, open(terminal, "wb") as terminal:
        fetch_slowly(hub, user, stderr=terminal)
        os.set_blocking(screen.fileno(), False)
        shown = screen.readall()
    assert b"[###" in shown
    assert b"% of 300.1 kB" in shown


def test_a_log_file_gets_plain_lines(hub, user):
    fetch_slowly(hub, user)
    assert f"Downloading {len(MODEL)} files of owner/tiny (300.1 kB)" in user.log
    assert "\x1b" not in user.log
