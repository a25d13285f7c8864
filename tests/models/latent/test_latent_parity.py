"""DeepSeek-V3 and Kimi K2 against transformers. test_family_parity.py has the plain model too."""

import json
import shlex
import shutil
from dataclasses import replace

import pytest
import torch

from support import latent, quantized
from support.checkpoints import VOCAB_SIZE, edit_tensors, write_checkpoint
from support.draft_probe import draft, has_accepted, load, share_of_limit
from support.drafters import FAVOURED, counter
from support.families import with_settings
from support.loading import assert_served_as
from support.parallel import DTYPE, KINDS_OF_LAYOUT, Layout, on_one_device, serve
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

FULL = pytest.mark.full_matrix
# Each token is the toss of a coin, so many drafts are right and many are wrong.
FEW_TOKENS = {"allowed_token_ids": FAVOURED, "temperature": 1000}
# So small a model gains nothing from drafts.
ALL_DRAFTS = "--speculative-config", '{"enable_adaptive_verification": false}'


def with_any_routing(model, generator):
    for layer in model.model.layers[model.config.first_k_dense_replace :]:
        layer.mlp.gate.e_score_correction_bias.uniform_(-0.3, 0.3, generator=generator)


@pytest.mark.parametrize(
    "settings",
    [
        {"q_lora_rank": None, "attention_bias": True, "n_shared_experts": 2},
        {"rope_interleave": False, "norm_topk_prob": False, "first_k_dense_replace": 0},
    ],
    ids=["without a compressed query", "halves that turn"],
)
def test_other_settings_and_widths(settings, tmp_path):
    widths = {"kv_lora_rank": 48, "qk_rope_head_dim": 12, "qk_nope_head_dim": 20, "v_head_dim": 40}
    recipe = with_settings("deepseek_v3", **settings, **widths, rms_norm_eps=0.05)
    folder = write_checkpoint(replace(recipe, adjust=with_any_routing), tmp_path)
    assert_served_as(folder, folder, "-tp", 2)


def test_an_fp8_cache_takes_the_scale_of_the_keys(tmp_path):
    """With two layers, since a value that tips to the next code tips many in the layer after."""
    plain = write_checkpoint(with_settings("deepseek_v3", num_hidden_layers=2), tmp_path / "plain")
    folder = shutil.copytree(plain, tmp_path / "scaled")
    scales = {f"model.layers.{layer}.self_attn.k_scale": torch.tensor(0.03) for layer in range(2)}
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors.update(scales))
    rounding = latent.rounded_latents(0.03)
    quantized.assert_matches(folder, plain, "--kv-cache-dtype", "fp8", rounding=rounding)


@pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU expands the latent")
@pytest.mark.parametrize("tuning", ["latent_rows=0", "latent_rows=100000", "portable=1"])
def test_prefills_absorbed_or_expanded(with_mtp, tuning):
    flags = "--max-num-batched-tokens", 256
    with serve(with_mtp, Layout(), *flags, env={"SAILFIN_CUDA_TUNING": tuning}) as server:
        sequences, _ = complete(server, random_prompts(1, [5, 450, 130], VOCAB_SIZE), 12)
    Reference(with_mtp, DTYPE).check(sequences)


def test_the_mtp_head_matches_transformers(with_mtp):
    text, passes = draft(with_mtp, None)
    assert max(len(each["newest"]) for each in passes) > 2
    assert has_accepted(passes)
    passes = passes[:6] + passes[6::16]

    def oracle(dtype):
        target = load(with_mtp, dtype)
        hidden = target.model(torch.tensor([text])).last_hidden_state
        head = latent.LatentMtpHead(target)
        asked = [(text[: each["position"]], each["newest"][:-1]) for each in passes]
        return torch.stack([head.logits(target, hidden, *context) for context in asked])

    assert share_of_limit(passes, oracle) < 1


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(layout, id=str(layout), marks=[] if index == 4 else [FULL])
        for index, layout in enumerate([*KINDS_OF_LAYOUT, Layout(runs_ahead=True)])
    ],
)
def test_the_head_drafts_by_default(with_mtp, layout):
    with serve(with_mtp, layout, *ALL_DRAFTS) as server:
        prompts = random_prompts(1, [140, 3, 40], VOCAB_SIZE)
        sequences, _ = complete(server, prompts, 30, echo=False, **FEW_TOKENS)
        assert server.info()["speculative_method"] == "mtp"
        assert 0 < counter(server, "accepted_tokens") < counter(server, "draft_tokens")
    Reference(with_mtp, DTYPE).check(sequences)


MTP = "--speculative-algorithm EAGLE --speculative-num-steps 1 --speculative-eagle-topk 1"
KIMI = "--tool-call-parser kimi_k2 --reasoning-parser kimi_k2"
# As vLLM's recipes, SGLang's manual and Moonshot's guides have them.
LAUNCH_LINES = [
    pytest.param("deepseek", "--tensor-parallel-size {n} --enable-expert-parallel"),
    pytest.param("deepseek", "--data-parallel-size {n} --enable-expert-parallel", marks=FULL),
    pytest.param(
        "deepseek",
        f"--tp {{n}} {MTP} --speculative-num-draft-tokens 2 --tool-call-parser deepseekv3",
    ),
    pytest.param(
        "deepseek",
        "--tp {n} --dp {n} --enable-dp-attention --moe-a2a-backend deepep --ep-size {n} "
        "--enable-two-batch-overlap --reasoning-parser deepseek-v3 --tool-call-parser deepseekv31",
    ),
    pytest.param("kimi", f"-tp {{n}} --mm-encoder-tp-mode data {KIMI} --enable-auto-tool-choice"),
    pytest.param("kimi", f"--tp {{n}} --dp {{n}} --enable-dp-attention {KIMI}", marks=FULL),
]


@pytest.mark.parametrize(("model", "line"), LAUNCH_LINES)
def test_launch_lines_serve_the_released_formats(request, model, line):
    folder = request.getfixturevalue(model)
    ranks = 8 if DEVICE == "cpu" else 4
    flags = [*shlex.split(line.format(n=ranks)), "--trust-remote-code", *on_one_device(ranks)]
    log = quantized.assert_matches(folder / "quantized", folder / "dequantized", *flags)
    assert "Lookup drafts in place" not in log and "dequantized" not in log.replace(str(folder), "")
    if model == "deepseek":
        assert "Linear layers in FP8 in blocks of 128 x 128 (dynamic): 15" in log
    else:
        assert "Experts' layers in int4 in groups of 32" in log and "Linear layers in" not in log


def test_kimi_reads_text_and_refuses_images(kimi):
    with Server(kimi / "quantized", "--device", DEVICE, "--num-gpu-blocks-override", 32) as server:
        tokens = server.post("/tokenize", prompt="ab[EOS]")["tokens"]
        assert tokens == [256 + ord("b"), VOCAB_SIZE - 255]
        assert "Images will be refused" in server.log
        reply = server.post("/v1/completions", prompt="ab", max_tokens=3, ignore_eos=True)
        assert reply["usage"]["total_tokens"] == 4, json.dumps(reply)
