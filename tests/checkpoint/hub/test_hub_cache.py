"""Which files are fetched, and that huggingface_hub and Sailfin use each other's cache."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub.utils import WeakFileLock

from checkpoint.hub.hub_user import (
    INDEX,
    MODEL,
    SHARDED_MODEL,
    SHARDS,
    TEXT_FILES,
    WEIGHTS,
    contents,
    index_of,
    weights,
)
from checkpoint.hub.mock_hub import REPO, Fault
from support.programs import REAL_MODEL, program

CLUTTER = {
    "README.md": b"# Tiny",
    "consolidated.safetensors": b"the same weights again",
    "pytorch_model.bin": b"and again",
    "onnx/model.onnx": b"and again",
    "onnx/config.json": b"{}",
}


def download_with_library(hub, cache, names):
    for name in names:
        hf_hub_download(REPO, name, endpoint=hub.url, cache_dir=cache, token=False)


def layout(folder):
    return {
        path.relative_to(folder): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if not path.is_dir()
    }


@pytest.mark.parametrize("model", [MODEL, SHARDED_MODEL], ids=["single", "sharded"])
def test_only_what_serving_reads_is_fetched(hub, user, model):
    hub.publish(model | CLUTTER)
    assert contents(user.fetch()) == model


def test_the_files_of_sentence_transformers_are_fetched(hub, user):
    names = ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json"]
    model = MODEL | {name: name.encode() for name in names}
    hub.publish(model | CLUTTER | {"1_Pooling/../../config.json": b"{}"})
    assert contents(user.fetch()) == model


def test_dummy_weights_need_no_download(user):
    assert contents(user.fetch(weights=False)) == TEXT_FILES
    assert "no whole copy" in user.error(HF_HUB_OFFLINE=1)
    assert contents(user.fetch()) == MODEL


def test_layout_is_the_one_huggingface_hub_writes(hub, user, tmp_path):
    hub.publish(SHARDED_MODEL)
    user.fetch()
    download_with_library(hub, tmp_path / "theirs", SHARDED_MODEL)
    assert layout(user.repo) == layout(tmp_path / "theirs" / user.repo.name)


@pytest.mark.parametrize("revision", ["main", "refs/pr/7"])
def test_huggingface_hub_reads_our_cache(hub, user, revision):
    hub.publish(MODEL, revision)
    folder = user.fetch(revision=revision)
    found = snapshot_download(REPO, revision=revision, cache_dir=user.cache, local_files_only=True)
    assert Path(found) == folder
    scan = scan_cache_dir(user.cache)
    assert scan.warnings == []
    assert [set(repo.refs) for repo in scan.repos] == [{revision}]


def test_we_read_the_cache_of_huggingface_hub(hub, user):
    download_with_library(hub, user.cache, MODEL)
    hub.seen.clear()
    assert contents(user.fetch(HF_HUB_OFFLINE=1)) == MODEL
    assert hub.seen == []
    assert contents(user.fetch()) == MODEL
    assert len(hub.seen) == 1


def test_a_warm_start_costs_one_request_and_says_nothing(hub, user):
    hub.publish(SHARDED_MODEL)
    folder = user.fetch()
    hub.seen.clear()
    assert user.fetch() == folder
    assert (len(hub.seen), user.log) == (1, "")


def test_a_new_commit_reuses_unchanged_weights(hub, user):
    old = user.fetch()
    changed = MODEL | {"config.json": b'{"model_type": "qwen2"}'}
    hub.publish(changed)
    assert contents(user.fetch()) == changed
    assert len(hub.downloads_of(WEIGHTS)) == 1
    assert user.fetch(revision=old.name, HF_HUB_OFFLINE=1) == old


def test_a_deleted_blob_is_fetched_again(user):
    user.fetch()
    user.blob.unlink()
    assert contents(user.fetch()) == MODEL


def test_offline_mode_refuses_a_snapshot_that_lacks_a_shard(hub, user):
    hub.publish(SHARDED_MODEL)
    (user.fetch() / max(SHARDS)).unlink()
    assert "HF_HUB_OFFLINE" in user.error(TRANSFORMERS_OFFLINE="Yes")


def test_the_cache_stands_in_for_an_unreachable_hub(hub, user):
    folder = user.fetch()
    hub.close()
    assert user.fetch() == folder
    assert "Using the cached copy" in user.log
    assert "trying again" not in user.log


@pytest.mark.parametrize("fault", [Fault(status=403), Fault(body=weights(8))], ids=["403", "hash"])
def test_a_failed_update_leaves_the_old_snapshot_in_use(hub, user, fault):
    old = user.fetch()
    hub.publish(MODEL | {WEIGHTS: weights(9)})
    hub.faults[f"GET {WEIGHTS}"].append(fault)
    assert user.fetch() == old
    assert user.fetch(HF_HUB_OFFLINE=1) == old


def test_we_wait_for_the_lock_of_huggingface_hub(hub, user):
    lock = user.cache / ".locks" / user.repo.name / f"{user.blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = user.start()
        assert any(str(lock) in line for line in process.stderr)
        assert hub.downloads_of(WEIGHTS) == []
    assert contents(user.finish(process)) == MODEL


def test_simultaneous_starts_download_each_file_once(hub, user):
    hub.publish(SHARDED_MODEL)
    for process in [user.start() for _ in range(4)]:
        assert contents(user.finish(process)) == SHARDED_MODEL
    assert [len(hub.downloads_of(shard)) for shard in SHARDS] == [1] * len(SHARDS)


@pytest.mark.parametrize("name", ["../../outside", "a/../../../outside", "{home}/outside"])
def test_a_shard_cannot_leave_the_snapshot(hub, user, name):
    name = name.format(home=user.home)
    hub.publish(TEXT_FILES | {INDEX: index_of([name]), name: b"content"})
    assert "not a file inside" in user.error()
    assert list(user.home.rglob("outside")) == []


def test_a_template_cannot_leave_the_snapshot(hub, user):
    hub.publish(MODEL | {"additional_chat_templates/../../outside.jinja": b"content"})
    assert contents(user.fetch()) == MODEL
    assert list(user.home.rglob("outside*")) == []


def test_a_commit_or_hash_cannot_be_a_path(hub, user):
    hub.faults["list"].append(Fault(body=b'{"sha": "../outside", "siblings": []}'))
    assert "not a model's file list" in user.error()
    hub.faults[f"HEAD {WEIGHTS}"].append(Fault(headers={"X-Linked-Etag": '"../outside"'}))
    assert "without its hash" in user.error()
    assert list(user.home.rglob("outside*")) == []


def test_a_revision_or_a_ref_cannot_be_a_path(hub, user):
    for revision in ["../../outside", "a/../../../outside", f"{user.home}/outside"]:
        hub.publish(MODEL, revision)
        assert "cannot be a revision" in user.error(revision=revision)
    assert (hub.seen, list(user.home.rglob("outside"))) == ([], [])

    folder = user.fetch()
    shutil.copytree(folder, user.repo / "outside")
    (user.repo / "refs/main").write_text("../outside")
    assert "no whole copy" in user.error(HF_HUB_OFFLINE=1)
    assert user.fetch() == folder


def test_a_shard_cannot_be_written_through_the_link_of_another(hub, user):
    shards = {"a.safetensors": weights(1), "a.safetensors/b.safetensors": weights(2)}
    hub.publish(TEXT_FILES | shards | {INDEX: index_of(shards)})
    assert "a.safetensors" in user.error()
    assert all(path.is_file() for path in (user.repo / "blobs").iterdir())


def test_a_pinned_commit_is_never_swapped_for_another(hub, user):
    pinned = hub.refs["main"]
    hub.refs[pinned] = hub.publish(MODEL | {WEIGHTS: weights(9)})
    assert "lists another commit" in user.error(revision=pinned)
    assert not user.repo.exists()


def test_small_files_of_the_real_model_match_huggingface_hub(tmp_path):
    if Path(REAL_MODEL).is_dir():
        pytest.skip("SAILFIN_TEST_MODEL names a folder, so there is nothing to download")
    command = [program("hub_probe"), REAL_MODEL, "main", "no-weights"]
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "ours")}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    ours = Path(result.stdout)
    assert {"config.json", "tokenizer.json", "tokenizer_config.json"} <= set(contents(ours))

    names = list(contents(ours))
    theirs = Path(
        snapshot_download(REAL_MODEL, allow_patterns=names, cache_dir=tmp_path / "theirs")
    )
    assert (ours.name, layout(ours)) == (theirs.name, layout(theirs))
    assert contents(ours) == contents(theirs)
