"""A tiny checkpoint in each quantized format, and the check that a server gives its logprobs."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme
from safetensors.torch import load_file

from support import packers
from support.checkpoints import VOCAB_SIZE, Recipe, experts, heads
from support.experts import MIXTRAL_NAMES, separate_experts, stored_name
from support.packers import FP8, Packer, Settings, Tensors
from support.parity import Reference, complete, random_prompts
from support.rounding import round_input
from support.server import DEVICE, Server

DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"
SHAPE = {**heads(4, 2, 64), "hidden_size": 256, "tie_word_embeddings": False}
BASES = {
    "whole": Recipe("qwen2", {**SHAPE, "intermediate_size": 384}),
    # The last group or block of 128 is short.
    "ragged": Recipe("qwen2", {**SHAPE, "intermediate_size": 352}),
}
MIXTRAL = {**SHAPE, **experts(4, 2)}
QWEN3_MOE = {**SHAPE, **experts(8, 3), "norm_topk_prob": True}
MOE_BASES = {
    "mixtral-whole": Recipe("mixtral", {**MIXTRAL, "intermediate_size": 384}),
    "mixtral-ragged": Recipe("mixtral", {**MIXTRAL, "intermediate_size": 352}),
    "qwen3_moe-whole": Recipe("qwen3_moe", {**QWEN3_MOE, "moe_intermediate_size": 128}),
    "qwen3_moe-ragged": Recipe("qwen3_moe", {**QWEN3_MOE, "moe_intermediate_size": 160}),
}


@dataclass(frozen=True)
class Case:
    # Takes the base checkpoint, and a folder to put `quantized` and `dequantized` in.
    write: Callable[[Path, Path], None]
    # What the server must call the scheme of some layers.
    scheme: str
    base: str = "whole"


def packed(packer: Packer, settings: Settings, scheme: str, base: str = "whole") -> Case:
    return Case(lambda *folders: packers.pack_layers(*folders, packer, settings), scheme, base)


def compressed(
    groups: Settings, scheme: str, ignore: tuple[str, ...] = ("lm_head",), base: str = "whole"
) -> Case:
    return Case(lambda *folders: packers.compress(*folders, groups, list(ignore)), scheme, base)


def preset(name: str, target: str = "Linear") -> dict[str, QuantizationScheme]:
    return {name.lower(): preset_name_to_scheme(name, [target])}


def gptq_settings(bits: int, size: int, sym: bool, desc_act: bool, **more: object) -> Settings:
    return dict(quant_method="gptq", bits=bits, group_size=size, sym=sym, desc_act=desc_act, **more)


def gptq(settings: Settings, scheme: str, base: str = "whole") -> Case:
    return packed(packers.gptq(settings), settings, scheme, base)


def by_module(default: Packer, **others: Packer) -> Packer:
    others |= {MIXTRAL_NAMES[name]: others[name] for name in others.keys() & MIXTRAL_NAMES}

    def pack(module: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        return others.get(module.rpartition(".")[2], default)(module, weight)

    return pack


def quark_layer(dtype: str, qscheme: str, is_dynamic: bool) -> Settings:
    values = {"dtype": dtype, "qscheme": qscheme, "is_dynamic": False}
    if qscheme == "per_group":
        values |= {"group_size": 32, "scale_format": "e8m0"}
    return {"weight": values, "input_tensors": {**values, "is_dynamic": is_dynamic}}


def quark(layer: Settings, **more: object) -> Settings:
    return dict(quant_method="quark", global_quant_config=layer, exclude=["lm_head"], **more)


V2 = {"checkpoint_format": "gptq_v2"}
INT4 = gptq_settings(4, 128, sym=True, desc_act=False)
BY_TENSOR = (None, None)
BY_ROW = (1, None)
STATIC_FP8 = {"quant_method": "fp8", "activation_scheme": "static"}
DYNAMIC_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}

CASES = {
    "gptq": gptq(INT4, "int4 in groups of 128"),
    "gptq-zero-points": gptq(gptq_settings(4, 32, False, False), "of 32 with zero points"),
    "gptq-act-order": gptq(gptq_settings(4, 128, False, True), "in act-order", "ragged"),
    "gptq-channels": gptq(gptq_settings(4, -1, True, True), "int4: 8"),
    "gptq-8-bits": gptq(gptq_settings(8, 64, False, True), "int8 in groups of 64"),
    "gptq-v2": gptq(gptq_settings(4, 64, False, True, **V2), "int4 in groups of 64"),
    "gptq-v2-8-bits": gptq(gptq_settings(8, -1, True, False, **V2), "int8: 8"),
    "gptq-dynamic": packed(
        by_module(
            packers.gptq(INT4),
            down_proj=packers.gptq({**INT4, "bits": 8, "group_size": 32}),
            o_proj=packers.unquantized,
        ),
        {
            **INT4,
            "dynamic": {r"+:.*\.(down|w2)": {"bits": 8, "group_size": 32}, r"-:.*\.o_proj": {}},
        },
        "int8 in groups of 32: 2",
    ),
    "awq": packed(
        by_module(packers.awq(32), o_proj=packers.unquantized),
        {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "GEMM"},
        "int4 in groups of 32 with zero points",
        "ragged",
    ),
    "ct-w4a16": compressed(preset("W4A16"), "int4 in groups of 128: 8"),
    "ct-w4a16-zero-points-head": compressed(preset("W4A16_ASYM"), "zero points: 9", ignore=()),
    "ct-w8a16": compressed(preset("W8A16"), "int8"),
    "ct-fp8-static": compressed(preset("FP8"), "FP8 (static): 8"),
    "ct-fp8-channels": compressed(preset("FP8_DYNAMIC"), "FP8 (dynamic): 8"),
    "ct-fp8-blocks": compressed(preset("FP8_BLOCK"), "of 128 x 128 (dynamic): 8", base="ragged"),
    "ct-mxfp8": compressed(preset("MXFP8"), "MXFP8 (dynamic): 8"),
    "ct-nvfp4": compressed(preset("NVFP4"), "NVFP4: 8", base="ragged"),
    "modelopt-nvfp4": packed(
        packers.modelopt_nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4: 8"
    ),
    "ct-mixed": compressed(
        preset("W4A16") | preset("FP8_DYNAMIC", "re:.*self_attn"),
        "int4 in groups of 128: 3",
        ignore=("lm_head", "re:.*layers.1.mlp.down"),
    ),
    "fp8-tensors": packed(packers.fp8(BY_TENSOR, (), is_static=True), STATIC_FP8, "FP8 (static)"),
    "fp8-channels": packed(packers.fp8(BY_ROW, (-1, 1)), DYNAMIC_FP8, "FP8 (dynamic)"),
    "fp8-blocks": packed(
        packers.fp8_blocks, {**DYNAMIC_FP8, "weight_block_size": [128, 128]}, "128 x 128 (dynamic)"
    ),
    "mxfp8": packed(
        packers.mxfp8, {"quant_method": "mxfp8", "weight_block_size": [1, 32]}, "MXFP8 (dynamic)"
    ),
    "quark-fp8": packed(
        by_module(packers.fp8(BY_TENSOR, (), is_static=True), down_proj=packers.fp8(BY_ROW, (-1,))),
        quark(
            quark_layer("fp8_e4m3", "per_tensor", is_dynamic=False),
            layer_quant_config=dict.fromkeys(
                ["*down_proj", "*w2"], quark_layer("fp8_e4m3", "per_channel", True)
            ),
        ),
        "FP8 (dynamic): 2",
    ),
    "quark-mxfp4": packed(
        packers.quark_mxfp4, quark(quark_layer("fp4", "per_group", is_dynamic=True)), "MXFP4: 8"
    ),
}


def serve(folder: Path, *flags: object) -> Server:
    limits = ("--max-model-len", 256, "--max-num-seqs", 2, "--num-gpu-blocks-override", 32)
    return Server(folder, "--device", DEVICE, "--dtype", DTYPE, *limits, *flags)


def round_fp8_inputs(model: torch.nn.Module, folder: Path) -> None:
    """Makes the layers that the folder keeps in FP8 round their inputs."""
    separate_experts(model)
    modules = {stored_name(model, name): module for name, module in model.named_modules()}
    for file in folder.glob("*.safetensors"):
        tensors = load_file(file)
        for name, tensor in tensors.items():
            module, _, kind = name.rpartition(".")
            # NVFP4 has its scales in FP8.
            if kind != "weight" or tensor.dtype != FP8:
                continue
            # transformers has no layer for an MTP head.
            if f".layers.{len(model.get_decoder().layers)}." in name:
                continue
            hook = functools.partial(round_input, tensors.get(f"{module}.input_scale"))
            modules[module].register_forward_pre_hook(hook)


def assert_matches(
    folder: Path,
    dequantized: Path,
    *flags: object,
    rounding: contextlib.AbstractContextManager | None = None,
) -> str:
    """Returns the server's log. A GPU rounds the inputs of FP8 layers, so the error that it is
    allowed comes from a 16-bit reference that does so too, in just those layers."""
    with serve(folder, *flags) as server:
        sequences, _ = complete(server, random_prompts(0, [3, 100], VOCAB_SIZE), 24)
    reference = Reference(dequantized, DTYPE)
    if DEVICE != "cpu":
        # The layers that are quantized while loading are in FP8 only beside the dequantized ones.
        for source in {folder, dequantized.with_name("quantized")}:
            round_fp8_inputs(reference.models[DTYPE], source)
    reference.check(sequences, rounding=rounding)
    return server.log
