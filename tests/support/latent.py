"""Tiny checkpoints of DeepSeek-V3 and Kimi K2 as released, and what they should compute."""

import base64
import copy
import json
from types import SimpleNamespace
from unittest import mock

import torch
import transformers
from transformers.modeling_layers import MtpLayer
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Attention

from support import packers
from support.checkpoints import VOCAB_SIZE, edit_config, edit_tensors, read_config, scaled
from support.experts import separate_experts
from support.mtp import MtpHead, favour_two_tokens
from support.packers import FP8, LARGEST_FP8

# Whole blocks of 128, but for the 576 rows of kv_a_proj_with_mqa, as in the release.
BLOCK_WIDTHS = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "moe_intermediate_size": 128,
    "q_lora_rank": 128,
}
BLOCK_FP8 = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "quant_method": "fp8",
    "weight_block_size": [128, 128],
}
KIMI_IGNORED = [
    *("lm_head", "re:.*self_attn.*", "re:.*shared_experts.*"),
    *(r"re:.*mlp\.(gate|up|gate_up|down)_proj.*", r"re:.*mlp\.gate$"),
]


class LatentMtpHead(MtpHead):
    """transformers' own module, whose names differ from those in the files."""

    def __init__(self, target):
        torch.nn.Module.__init__(self)
        config = copy.deepcopy(target.config)
        config._attn_implementation = config._experts_implementation = "eager"
        kinds = type(target.model.layers[0]), type(target.model.norm)
        self.layer = MtpLayer(config, *kinds, config.num_hidden_layers)
        generator = torch.Generator().manual_seed(2)
        for name, parameter in self.named_parameters():
            value = scaled(name, torch.randn(parameter.shape, generator=generator))
            parameter.data = value.bfloat16().to(target.dtype)
        # No near tie can flip an expert then.
        bias = self.layer.mtp_block.mlp.gate.e_score_correction_bias
        bias[[1, 2, -1, -3]] = 2

    def forward(self, target, tokens, hidden):
        embedded = target.model.embed_tokens(torch.tensor([tokens]))
        rotations = target.model.rotary_emb(embedded, torch.arange(len(tokens))[None])
        mask = torch.full((1, 1, len(tokens), len(tokens)), -torch.inf).triu(1).to(hidden.dtype)
        return self.layer(embedded, hidden, rotations, mask, None, None)


def add_mtp(folder):
    """As the layer after the last, with its copies of the embeddings and of the head."""
    target = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="bfloat16")
    layer = LatentMtpHead(target).layer
    separate_experts(SimpleNamespace(model=SimpleNamespace(layers=[layer.mtp_block])))
    module = f"model.layers.{target.config.num_hidden_layers}"

    def add(tensors):
        favour_two_tokens(tensors)
        for name, tensor in layer.state_dict().items():
            stored = name.removeprefix("mtp_block.").replace("post_norm", "shared_head.norm")
            tensors[f"{module}.{stored}"] = tensor
        tensors[f"{module}.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
        tensors[f"{module}.shared_head.head.weight"] = tensors["lm_head.weight"].clone()

    edit_tensors(folder / "model.safetensors", add)
    return folder


def rounded_latents(scale=1.0):
    """Makes transformers round what an FP8 cache holds."""
    expand = DeepseekV3Attention.expand_kv

    def rounded(values):
        codes = (values.float() / scale).clamp(-LARGEST_FP8, LARGEST_FP8).to(FP8)
        return (codes.float() * scale).to(values.dtype)

    return mock.patch.object(
        DeepseekV3Attention, "expand_kv", lambda self, *cached: expand(self, *map(rounded, cached))
    )


def spell_as_released(folder, **more):
    """Without the keys that only transformers and the tests write, and with others."""
    own = ["num_experts", "head_dim", "qk_head_dim", "rope_interleave", "num_mtp_layers"]
    released = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}
    edit_config(folder, dict.fromkeys(own, ...) | released | {"ep_size": 1} | more)


def write_deepseek(base, folder):
    """Writes `quantized` and `dequantized`."""
    by_blocks = packers.fp8((128, 128), None)

    def pack(module, weight):
        if module.endswith("eh_proj"):
            return packers.unquantized(module, weight)
        tensors, meant = by_blocks(module, weight)
        return {"weight": tensors["weight"], "weight_scale_inv": tensors["weight_scale"]}, meant

    packers.pack_layers(base, folder, pack, BLOCK_FP8, ("_proj", "_mqa"))
    spell_as_released(folder / "quantized", num_nextn_predict_layers=1)
    return folder


def write_kimi(base, folder):
    """The same for Kimi K2.5: experts in INT4, within a model that has a vision tower."""
    from compressed_tensors.quantization import QuantizationScheme

    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
    groups = {"group_0": QuantizationScheme(targets=["Linear"], weights=weights)}
    packers.compress(base, folder, groups, KIMI_IGNORED)
    served = folder / "quantized"
    spell_as_released(served, model_type="kimi_k2", num_nextn_predict_layers=0)
    outer = {
        "architectures": ["KimiK25ForConditionalGeneration"],
        "model_type": "kimi_k25",
        "tie_word_embeddings": False,
        "text_config": read_config(served),
        "vision_config": {"vt_hidden_size": 8},
    }
    (served / "config.json").write_text(json.dumps(outer))

    def rename(tensors):
        for name in list(tensors):
            tensors[f"language_model.{name}"] = tensors.pop(name)
        for name in ("vision_tower.patch_embed.proj.weight", "mm_projector.proj.0.weight"):
            tensors[name] = torch.ones(8, 8)

    edit_tensors(served / "model.safetensors", rename)
    pairs = (bytes([first, second]) for first in b"aeiou" for second in range(256))
    tokens = [*(bytes([byte]) for byte in range(256)), *pairs][: VOCAB_SIZE - 256]
    write_tiktoken(served, tokens, {1: ("[EOS]", True)}, eos_token="[EOS]")
    return folder


def write_tiktoken(folder, tokens, special, **settings):
    """`special` has the text of some of the tokens that follow, and whether decoding skips them."""
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    (folder / "tiktoken.model").write_text("".join(lines))
    named = {
        str(len(tokens) + index): {"content": text, "special": is_skipped, "normalized": False}
        for index, (text, is_skipped) in special.items()
    }
    settings |= {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": named}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
