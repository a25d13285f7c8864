"""What comes back from the host tier gives transformers' logprobs, and the same bits as before."""

import functools
import json
import shutil

import pytest

from support import hybrid, minimax, minimax_serving, parallel
from support.checkpoints import RECIPES, VOCAB_SIZE, write_checkpoint
from support.families import FAMILIES
from support.fleet import samples
from support.hosts import make_hosts, serving
from support.mtp import add_mtp
from support.parallel import DTYPE, PAGE, Layout, case
from support.parity import Reference, random_prompts
from support.server import DEVICE, sailfin

TIER = ("--kv-offloading-size", 0.25)
LENGTH = 290
NEW_TOKENS = 12
NO_DRAFTS = ("--speculative-config", "none")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    recipes = RECIPES | hybrid.HYBRIDS | FAMILIES
    return functools.cache(
        lambda name: write_checkpoint(recipes[name], tmp_path_factory.mktemp(name))
    )


def metric(server, name):
    series = samples(server, f"vllm:{name}")
    assert len(series) == server.info()["dp_size"]
    return sum(sample.value for sample in series)


def host_hits(server):
    return metric(server, "external_prefix_cache_hits_total")


def turn(server, prompt, **sampling):
    return hybrid.turn(server, prompt, NEW_TOKENS, **sampling)


def evict(server, schedulers=1):
    """Fills every scheduler's cache several times over, since it favours conversations."""
    server.wait_for(host_cache_pinned=1)
    count = 6 * schedulers * server.info()["kv_cache_tokens"] // LENGTH
    prompts = random_prompts(metric(server, "prompt_tokens_total"), [LENGTH] * count, VOCAB_SIZE)
    server.post("/v1/completions", prompt=prompts, max_tokens=1)


def converse(server, prompt, schedulers=1):
    """Two turns, with all of the first on the host when the second comes."""
    server.wait_for(host_cache_pinned=1)
    first, _ = turn(server, prompt)
    evict(server, schedulers)
    second, cached = turn(server, first.tokens + prompt[:20])
    assert host_hits(server) == cached > len(prompt) - 64
    server.wait_for(running=0, kv_cache_usage=0, host_cache_usage=0)
    return [first, second]


def prompt_of(seed):
    return random_prompts(seed, [LENGTH], VOCAB_SIZE)[0]


def serve(folder, *flags, layout=None):
    small = ("--num-gpu-blocks-override", 36)
    return parallel.serve(folder, layout or Layout(runs_ahead=True), *small, *TIER, *flags)


@pytest.mark.parametrize("name", ["llama3", "mistral", "qwen2", "gemma4", "deepseek_v3"])
def test_full_layers_windows_and_both(model, name):
    """They speculate by lookup, whose tokens are one more plane."""
    with serve(model(name)) as server:
        Reference(model(name), DTYPE).check(converse(server, prompt_of(1)))


def test_a_hit_may_be_partly_on_each_tier_and_is_not_saved_twice(model):
    prompt = prompt_of(2)
    with serve(model("llama3"), *NO_DRAFTS) as server:
        server.wait_for(host_cache_pinned=1)
        first, _ = turn(server, prompt)
        evict(server)
        start, _ = turn(server, prompt[: 5 * PAGE + 1])
        assert host_hits(server) == 5 * PAGE
        whole, cached = turn(server, prompt)
        assert host_hits(server) == cached == LENGTH - LENGTH % PAGE
        assert metric(server, "prefix_cache_hits_total") == 5 * PAGE
        page_bytes = metric(server, "kv_offload_load_bytes_total") / (cached // PAGE)
        evict(server)
        server.wait_for(host_cache_usage=0)
        pages = server.info()["host_cache_tokens"] // PAGE
        resident = metric(server, "kv_offload_cpu_cache_resident_perc") * pages
        assert metric(server, "kv_offload_store_bytes_total") == round(resident) * page_bytes
    Reference(model("llama3"), DTYPE).check([first, start, whole])


def test_salts_and_resets_hold_on_the_host(model):
    prompt = prompt_of(3)
    with serve(model("llama3")) as server:
        server.wait_for(host_cache_pinned=1)
        turn(server, prompt, cache_salt="mine")
        evict(server)
        assert turn(server, prompt, cache_salt="yours")[1] == 0
        assert turn(server, prompt, cache_salt="mine")[1] == host_hits(server) > 0
        evict(server)
        server.http.post("/reset_prefix_cache").raise_for_status()
        assert turn(server, prompt, cache_salt="mine")[1] == 0


@pytest.mark.parametrize("drafter", ["none", "mtp"])
def test_recurrent_snapshots(model, tmp_path, drafter):
    folder = model("qwen3_5")
    if drafter == "mtp":
        folder = add_mtp(shutil.copytree(folder, tmp_path / "mtp"), False)
    flags = ("--kv-offloading-size", 1, "--max-model-len", 400)
    with hybrid.serve(folder, *flags, blocks=100, env=hybrid.RUN_AHEAD) as server:
        sequences = converse(server, prompt_of(4))
    Reference(folder, DTYPE).check(sequences)


def test_a_drafters_pages_come_back_too(model):
    """The model drafts for itself, so its greedy drafts pass only if its keys are right."""
    folder = model("llama3")
    config = {"model": str(folder), "enable_adaptive_verification": False, "quantization": "none"}
    with serve(folder, "--speculative-config", json.dumps(config)) as server:
        sequences = converse(server, prompt_of(5))
        evict(server)
        before = [server.draft_counter(name) for name in ("draft_tokens", "accepted_tokens")]
        hybrid.turn(server, prompt_of(5), 40, temperature=0)
        assert host_hits(server) > LENGTH
        drafted = server.draft_counter("draft_tokens") - before[0]
        assert server.draft_counter("accepted_tokens") - before[1] > 0.6 * drafted > 0
    Reference(folder, DTYPE).check(sequences)


def test_the_index_keys_of_sparse_attention(tmp_path):
    folder = minimax.write_released(tmp_path)
    (prompt,) = minimax.prompts_of(0, [9 * minimax.BLOCK + 1])
    blocks = ("--num-gpu-blocks-override", minimax.BLOCKS + 2)
    with minimax_serving.serve(folder, *TIER, *blocks) as server:
        server.wait_for(host_cache_pinned=1)
        first, _ = turn(server, prompt)
        others = minimax.prompts_of(1, [len(prompt)] * 6)
        server.post("/v1/completions", prompt=others, max_tokens=1, cache_salt="others")
        again, cached = turn(server, prompt)
        assert host_hits(server) == cached == len(prompt) - 1
    minimax.reference_of(folder).check([first, again])


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("llama3", Layout(tp=2, runs_ahead=True), essential=True),
        case("llama3", Layout(dp=2), essential=True),
        case("mixtral", Layout(tp=2, dp_attention=True, ep=True, runs_ahead=True), essential=True),
    ],
)
def test_layouts(model, name, layout):
    with serve(model(name), layout=layout) as server:
        sequences = converse(server, prompt_of(6), layout.schedulers)
    Reference(model(name), DTYPE).check(sequences)


def test_a_rank_on_another_host_moves_its_own_shard(model):
    hosts = make_hosts(model("llama3"), Layout(tp=2), *TIER, "--num-gpu-blocks-override", 36)
    with serving(hosts) as (leader, _):
        sequences = converse(leader, prompt_of(7))
    Reference(model("llama3"), DTYPE).check(sequences)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qwen2", ()),
        ("llama3", ("--kv-cache-dtype", "fp8")),
        ("qwen3_5", ("--num-gpu-blocks-override", 100, "--kv-offloading-size", 1)),
    ],
)
def test_deterministic_bits_are_those_of_computing_afresh(model, name, flags):
    with serve(model(name), "--deterministic", *flags) as server:
        first, second = converse(server, prompt_of(8))
        afresh, cached = turn(server, second.tokens[: second.prompt_length], cache_salt="new")
    assert cached == 0
    assert afresh == second


def test_inspect_shows_the_tier(model):
    def row(*flags):
        lines = sailfin("inspect", model("llama3"), *flags).stdout.splitlines()
        return next(line.removeprefix("Host tier: ") for line in lines if "Host tier" in line)

    cpu, gpu = ("--device", "cpu"), ("--gpu-memory", "80GiB")
    assert row(*cpu) == row(*gpu, "--kv-offloading-size", 0) == "none"
    assert row(*gpu, "--no-enable-prefix-caching") == "none"
    assert " tokens (" in row(*gpu)
    assert row(*cpu, "--kv-offloading-size", 0.125, *NO_DRAFTS).endswith(" tokens (128.0 MiB)")
    sglang = ("--enable-hierarchical-cache", "--max-total-tokens", 1024)
    assert row(*gpu, *sglang).startswith("2048 tokens")


def test_only_a_gpu_has_a_tier_by_default(model):
    with parallel.serve(model("llama3"), Layout()) as server:
        assert (server.info()["host_cache_tokens"] > 0) == (DEVICE == "cuda")
