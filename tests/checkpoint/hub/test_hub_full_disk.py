"""Downloads to a small file system, in a mount namespace of the test's own."""

import contextlib
import itertools
from pathlib import Path

import pytest

from checkpoint.hub.hub_user import MODEL, WEIGHT_BYTES, WEIGHTS, User, contents, weights
from support.namespaces import Namespace, skip_without_namespaces

PLENTY = "size=8m,nr_inodes=1000"


class Disk:
    def __init__(self, stack, folder):
        self._namespace = Namespace(stack, "unshare", "--map-root-user")
        self._folder = folder
        self._namespace.run("mount", "-t", "tmpfs", "-o", PLENTY, "tmpfs", folder)
        # The way in from outside the namespace.
        self.path = Path(f"/proc/{self._namespace.pid}/root{folder}")

    def limit(self, options):
        self._namespace.run(
            "mount", "--options-mode=ignore", "-o", f"remount,{options}", self._folder
        )


@pytest.fixture
def disk(tmp_path_factory):
    skip_without_namespaces()
    with contextlib.ExitStack() as stack:
        yield Disk(stack, tmp_path_factory.mktemp("disk"))


@pytest.fixture
def user(disk, hub):
    return User(disk.path, hub)


def test_a_full_disk_is_named_and_the_download_resumes_once_there_is_room(hub, user, disk):
    disk.limit(f"size={WEIGHT_BYTES // 2}")
    assert "No space left on device; set HF_HUB_CACHE" in user.error()
    assert not user.blob.exists()
    assert "no whole copy" in user.error(HF_HUB_OFFLINE=1)
    kept = user.partial_blob.stat().st_size

    disk.limit(PLENTY)
    assert contents(user.fetch()) == MODEL
    assert [seen.range for seen in hub.downloads_of(WEIGHTS)] == [None, f"bytes={kept}-"]
    assert list(user.cache.rglob("*.incomplete")) == []


def test_an_update_that_does_not_fit_leaves_the_old_snapshot_in_use(hub, user, disk):
    old = user.fetch()
    hub.publish(MODEL | {WEIGHTS: weights(9)})
    for options in [f"size={WEIGHT_BYTES * 3 // 2}", "ro"]:
        disk.limit(options)
        assert user.fetch() == old
        assert "Using the cached copy" in user.log
        assert contents(user.fetch(HF_HUB_OFFLINE=1)) == MODEL


def test_wherever_a_download_breaks_off_no_part_is_taken_for_the_whole(hub, user, disk):
    """Each run may create one more file, folder or link. A commit needs no ref to be found."""
    commit = hub.refs["main"]
    for inodes in itertools.count(2):
        disk.limit(f"nr_inodes={inodes}")
        with user.start(revision=commit) as download:
            message, _ = download.communicate()
        with user.start(revision=commit, HF_HUB_OFFLINE=1) as offline:
            folder, _ = offline.communicate()
        assert offline.returncode == download.returncode
        if download.returncode == 0:
            break
        assert "No space left on device" in message
    assert inodes > 2 * len(MODEL)
    assert contents(folder) == MODEL
    assert list(user.cache.rglob("*.incomplete")) == []
