import pytest
import torch
import transformers

import torch_peer
from speed.shape import Shape

TINY = Shape(layers=2, hidden=64, intermediate=80, vocab=96, query_heads=4, kv_heads=2, head_dim=16)


def as_transformers_model(peer):
    config = {**TINY.config(), "rope_scaling": None}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config))
    model.model.embed_tokens.weight.data, model.lm_head.weight.data = peer.tables
    for theirs, ours in zip(model.model.layers, peer.layers, strict=True):
        attention, mlp = theirs.self_attn, theirs.mlp
        modules = [attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj]
        modules += [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
        qkv = ours["qkv"].split([TINY.query_width, TINY.kv_width, TINY.kv_width])
        weights = [*qkv, ours["o"], *ours["gate_up"].chunk(2), ours["down"]]
        for module, weight in zip(modules, weights, strict=True):
            module.weight.data = weight
    return model


def test_the_baseline_does_all_the_work_of_a_llama(monkeypatch):
    torch.manual_seed(0)
    peer = torch_peer.Peer("cpu", TINY)
    monkeypatch.setattr(
        peer, "_random", lambda *size, variance=1: torch.randn(size) * variance**0.5
    )
    tokens = torch.randint(TINY.vocab, (32, 9))
    monkeypatch.setattr(torch, "randint", lambda *_, **__: tokens.flatten())
    expected = as_transformers_model(peer)(tokens).logits[:, -1].argmax(-1)
    assert peer.make_step(32, 9, 9)().tolist() == expected.tolist()


def test_a_routing_gives_each_token_to_different_experts():
    assert torch_peer.group_ends(5, 3, 3).tolist() == [5, 10, 15]
    ends = torch_peer.group_ends(2, 128, 8)
    assert len(ends) == 128 and ends[-1] == 16 and ends.diff().max() <= 2


@pytest.mark.parametrize("is_fp8", [False, True])
def test_grouped_gemms_pass_pytorchs_checks_of_layouts_and_scales(is_fp8):
    gemm = torch_peer.Peer("meta", TINY).make_grouped_gemm(10, 4, 96, 32, is_fp8)
    result = gemm(torch_peer.group_ends(5, 4, 2).to("meta"))
    assert (result.shape, result.dtype) == ((10, 96), torch.bfloat16)


def test_timing_takes_the_median_after_the_warm_up(monkeypatch):
    clock = [0.0]
    durations = iter([50, 1, 2, 9, 2, 3, 30])
    monkeypatch.setattr(torch_peer.time, "perf_counter", lambda: clock[0])

    def run():
        clock[0] += next(durations)

    assert torch_peer.Peer("cpu", TINY)._time(run, seconds=50) == pytest.approx(2.5)
