"""`sailfin inspect`, held against what a server really takes."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from checkpoint.hub.mock_hub import REPO, MockHub
from support.server import DEVICE, Server, sailfin

MIB = 2**20
GIB = 2**30
SMALL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 4096,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}
MIXTURE = SMALL | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
MIXTURE |= {"num_local_experts": 4, "num_experts_per_tok": 2}
LLAMA_8B = SMALL | {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}
LLAMA_8B |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA_8B |= {"max_position_embeddings": 131072}
SIZE = r"([\d.]+ [MG]iB|-)"


def bytes_of(size):
    return 0 if size == "-" else float(size[:-4]) * (GIB if size.endswith("GiB") else MIB)


def folder_with(config, folder):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


class Report:
    def __init__(self, *arguments, status=0, env=None):
        result = sailfin("inspect", *arguments, env=env)
        assert result.returncode == status, result.stdout + result.stderr
        self.rows = dict(re.findall(r"^([\w ]+): +(.*)$", result.stdout, re.M))
        ranks = re.findall(rf"^\d+ +{SIZE} +{SIZE} +{SIZE} +(\d+) bytes$", result.stdout, re.M)
        self.weights = [bytes_of(rank[0]) for rank in ranks]
        self.steps = [bytes_of(rank[1]) + bytes_of(rank[2]) for rank in ranks]
        self.token_bytes = [int(rank[3]) for rank in ranks]

    def count(self, label):
        return int(self.rows[label].split()[0])

    def total(self):
        return sum(self.weights + self.steps) + self.count("KV cache") * sum(self.token_bytes)


def writable_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmData:\s*(\d+) kB", status)[1]) * 1024


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (SMALL, ["--quantization", "fp8", "--kv-cache-dtype", "fp8"]),
        (MIXTURE, ["-tp", 2, "--devices", "0,0", "--enable-expert-parallel"]),
    ],
)
def test_a_server_settles_on_the_same(tmp_path, config, flags):
    flags = [folder_with(config, tmp_path), "--device", DEVICE, *flags]
    flags += ["--num-gpu-blocks-override", 20]
    report = Report(*flags)
    with Server(*flags, "--load-format", "dummy") as server:
        info = server.info()
    weights = [rank["weight_bytes"] for rank in info["ranks"]]
    assert report.weights == pytest.approx(weights, abs=0.05 * MIB)
    assert report.count("KV cache") == info["kv_cache_tokens"]
    assert report.count("Context") == info["max_model_len"] < config["max_position_embeddings"]


def test_the_cache_takes_the_whole_pages_of_a_size_in_bytes(tmp_path):
    flags = [folder_with(MIXTURE, tmp_path), "--device", DEVICE, "--block-size", 16]
    flags += ["-tp", 2, "--devices", "0,0", "--kv-cache-memory-bytes"]
    report = Report(*flags, "1m")
    with Server(*flags, "1m", "--load-format", "dummy") as server:
        tokens = server.info()["kv_cache_tokens"]
    assert report.count("KV cache") == tokens == 10**6 // report.token_bytes[0] // 16 * 16
    for size in ("100T", "9"):
        assert "--kv-cache-memory-bytes" in Report(*flags, size, status=3).rows["Fits"]


def test_the_kernel_counts_as_much_memory(tmp_path):
    """The program's own memory is the same in all runs, so each is held against the first."""
    base = [folder_with(SMALL, tmp_path), "--device", "cpu", "--load-format", "dummy"]
    base += ["--num-gpu-blocks-override", 16]

    def measure(*flags):
        with Server(*base, *flags) as server:
            return Report(*base, *flags).total(), writable_bytes(server)

    base_reported, base_taken = measure()
    for flags in (
        ["--hf-overrides.num_hidden_layers", 50],
        ["--max-num-batched-tokens", 20000],
        ["--num-gpu-blocks-override", 20000],
    ):
        reported, taken = measure(*flags)
        assert reported - base_reported > 300 * MIB
        assert reported - base_reported == pytest.approx(taken - base_taken, rel=0.1), flags


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("config", [LLAMA_8B, MIXTURE])
def test_a_gpu_takes_what_was_planned(tmp_path, config):
    flags = [folder_with(config, tmp_path), "--gpu-memory-utilization", 0.5]
    present = Report(*flags, "--device", "cuda")
    size = re.search(rf"of {SIZE} free", present.rows["Device"])[1]
    absent = Report(*flags, "--gpu-memory", size)
    assert absent.steps == pytest.approx(present.steps, abs=0.2 * MIB)
    with Server(*flags, "--device", "cuda", "--load-format", "dummy") as server:
        tokens = server.info()["kv_cache_tokens"]
    for report in (present, absent):
        assert report.count("KV cache") == pytest.approx(tokens, rel=0.02)


def test_it_plans_for_a_gpu_that_is_not_here(tmp_path):
    folder = folder_with(LLAMA_8B, tmp_path)
    whole = Report(folder, "--gpu-memory", "24GiB")
    # The 8.03 billion parameters that its model card gives.
    assert whole.weights == pytest.approx([2 * 8.03e9], abs=0.05 * GIB)
    # Lookup keeps each token's id.
    assert whole.token_bytes == [128 * 1024 + 4]
    assert 0.9 * 24 * GIB - GIB < whole.total() < 0.9 * 24 * GIB
    assert whole.count("Context") == whole.count("KV cache") < 131072
    assert "driver" in whole.rows["Estimated"]

    halves = Report(folder, "--gpu-memory", "24GB", "-tp", 2, "--kv-cache-dtype", "fp8")
    assert halves.weights == pytest.approx([8.03e9] * 2, abs=0.05 * GIB)
    assert halves.token_bytes == [32 * 1024 + 4] * 2
    assert halves.count("Context") == 131072


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["8GiB"], "--tensor-parallel-size"), (["24GiB", "--max-model-len", "128K"], "holds only")],
)
def test_a_model_may_not_fit(tmp_path, flags, cause):
    report = Report(folder_with(LLAMA_8B, tmp_path), "--gpu-memory", *flags, status=3)
    assert report.rows["Fits"].startswith("no") and cause in report.rows["Fits"]
    assert report.weights


@pytest.mark.parametrize(
    ("changes", "flags", "cause"),
    [
        ({"architectures": ["T5Model"], "model_type": "t5"}, [], "T5"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, [], "bitsandbytes"),
        ({"head_dim": 96}, [], "96"),
        ({}, ["-tp", 3], "3"),
    ],
)
def test_it_says_why_a_model_is_not_supported(tmp_path, changes, flags, cause):
    report = Report(folder_with(SMALL | changes, tmp_path), "--gpu-memory=80G", *flags, status=2)
    assert report.rows["Supported"].startswith("no") and cause in report.rows["Supported"]


ONE_GPU = ["-tp", 4, "--devices", "0,0,0,0", "--gpu-memory-utilization", 0.2]


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        (SMALL | {"intermediate_size": 2044}, [], "mlp.gate_up_proj is 2044 wide"),
        (MIXTURE | {"intermediate_size": 2044}, [], "experts is 2044 wide"),
        (MIXTURE | {"num_local_experts": 513}, [], "2 of 513 experts"),
        (SMALL, ["--dtype", "float32"], "float32"),
        (SMALL, [*ONE_GPU, "--deterministic", "--disable-custom-all-reduce"], "add up over NCCL"),
    ],
)
def test_a_start_on_a_gpu_refuses_the_same(tmp_path, config, flags, cause):
    flags = [folder_with(config, tmp_path), "--load-format", "dummy", *flags]
    verdict = Report(*flags, "--gpu-memory=80G", status=2).rows["Supported"]
    assert cause in verdict
    if DEVICE != "cuda":
        pytest.skip("inspect refused it; the start needs a GPU")
    started = sailfin("serve", *flags, "--device=cuda", "--port=0")
    assert started.returncode == 1 and verdict.removeprefix("no: ") in started.stderr


@pytest.mark.parametrize(
    ("flags", "row", "status"),
    [
        (["--hf-overrides.head_dim", 63], "Supported", 2),
        (["--max-num-batched-tokens", 2_000_000_000], "Fits", 3),
        (["--max-model-len", 4096, "--num-gpu-blocks-override", 2], "Fits", 3),
    ],
)
def test_a_start_on_the_cpu_refuses_the_same(tmp_path, flags, row, status):
    flags = [folder_with(SMALL, tmp_path), "--load-format", "dummy", "--device", "cpu", *flags]
    verdict = Report(*flags, status=status).rows[row].removeprefix("no: ")
    started = sailfin("serve", *flags, "--port=0")
    # The free memory differs from one process to the next.
    assert started.returncode == 1 and verdict.partition(", with ")[0] in started.stderr


@pytest.mark.parametrize("size", ["0.9", "80", "-1GiB", "nanGiB", "1e30GiB"])
def test_a_size_needs_its_unit(tmp_path, size):
    result = sailfin("inspect", folder_with(SMALL, tmp_path), f"--gpu-memory={size}")
    assert result.returncode == 1 and "such as 80GiB" in result.stderr


@pytest.mark.parametrize("flags", [["--device", "cpu"], ["--gpu-memory", "80GiB"]])
def test_no_weights_are_downloaded(tmp_path, flags):
    with closing(MockHub()) as hub:
        hub.publish({"config.json": json.dumps(SMALL).encode(), "model.safetensors": bytes(999)})
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        env |= {"HF_HUB_OFFLINE": "", "TRANSFORMERS_OFFLINE": "", "HF_TOKEN": ""}
        assert Report(REPO, *flags, env=env).rows["Fits"] == "yes"
        paths = [seen.path for seen in hub.seen]
    assert any("config.json" in path for path in paths)
    assert not any("safetensors" in path for path in paths)
