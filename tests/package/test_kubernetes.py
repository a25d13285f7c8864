"""The manifests fit Kubernetes' schemas, and the server takes their flags."""

import subprocess

import pytest
import yaml

from support.fleet import WITH_SECRET
from support.judges import python_with
from support.programs import ROOT
from support.server import sailfin

MANIFESTS = sorted((ROOT / "deploy" / "kubernetes").glob("*.yaml"))
OBJECTS = [it for path in MANIFESTS for it in yaml.safe_load_all(path.read_text())]


def templates_of(resource):
    if resource["kind"] == "LeaderWorkerSet":
        group = resource["spec"]["leaderWorkerTemplate"]
        return [group["leaderTemplate"], group["workerTemplate"]]
    return [resource["spec"]["template"]] if resource["kind"] == "Deployment" else []


PODS = [template["spec"] for it in OBJECTS for template in templates_of(it)]


def test_the_schemas_hold(tmp_path):
    """A LeaderWorkerSet is no kind of Kubernetes' own, so only its pods are checked."""
    known = [it for it in OBJECTS if it["kind"] != "LeaderWorkerSet"]
    known += [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": it} for it in PODS
    ]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(known))
    judge = python_with("kubernetes-validate==1.37.0").with_name("kubernetes-validate")
    result = subprocess.run(
        [judge, "--strict", tmp_path / "all.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("passed for resource") == len(known)


@pytest.mark.parametrize("pod", [it for it in PODS if it["containers"][0]["name"] == "sailfin"])
def test_a_server_takes_its_flags_and_has_time_to_drain(pod, tmp_path):
    (container,) = pod["containers"]
    values = {"$(LWS_WORKER_INDEX)": "1", "$(LWS_LEADER_ADDRESS)": "127.0.0.1"}
    flags = dict(flag.partition("=")[::2] for flag in container["args"][1:])
    words = [
        f"{name}={values.get(value, value)}" if value else name for name, value in flags.items()
    ]
    result = sailfin("serve", tmp_path, *words, "--port=0", "--device=cpu", env=WITH_SECRET)
    assert "config.json" in result.stderr.splitlines()[-1]

    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] >= pause + int(flags["--shutdown-timeout"]) + 10
