"""Quantizes a checkpoint with each format's own library, and dequantizes it for transformers.

Only compressed-tensors is installed. The others would bring other versions of torch, or need a
GPU to build, so their packing code is run from their pinned packages.
"""

import ast
import contextlib
import functools
import math
import shutil
import typing
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.integrations.finegrained_fp8 import Fp8Quantize

from support.checkpoints import edit_config
from support.experts import expert_index, separate_experts, stored_name
from support.packages import package_file

Tensors = dict[str, Tensor]
Settings = dict[str, Any]
# Takes a module's name and float32 weight. Gives its tensors, and the weight that they stand for.
Packer = Callable[[str, Tensor], tuple[Tensors, Tensor]]

FP8 = torch.float8_e4m3fn
LARGEST_FP8 = 448
FP4_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
STATIC_INPUT_SCALE = 64 / LARGEST_FP8
LAYERS = ("_proj", ".w1", ".w2", ".w3", "_proj_qkv", "_proj_z", "_proj_qkvz")
MODELOPT = "nvidia-modelopt==0.49.0"
AUTO_GPTQ = "auto-gptq==0.7.1"
# Its source package needs CUDA even to be downloaded.
ANY_WHEEL = ("--python-version=3.11", "--platform=manylinux2014_x86_64")


@functools.cache
def definitions(requirement: str, member: str, *names: str, **given: object) -> SimpleNamespace:
    """Classes and functions of one file of a package. `given` stands for what the file imports."""
    path = package_file(requirement, member, ANY_WHEEL if requirement == AUTO_GPTQ else ())
    # Outer definitions come first in the walk.
    found = list(ast.walk(ast.parse(path.read_text())))
    named = [node for node in found if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    nodes = [next(node for node in named if node.name == name) for name in names]
    scope = {
        **{name: getattr(typing, name) for name in typing.__all__},
        **dict(math=math, np=np, nn=nn, t=torch, torch=torch, transformers=transformers),
        "_ConvNd": nn.modules.conv._ConvNd,
        "_autogptq_cuda_available": False,
        "autogptq_cuda_256": None,
        "autogptq_cuda_64": None,
        "get_best_device": lambda: "cpu",
        "THREADPOOLCTL": SimpleNamespace(threadpool_limits=contextlib.nullcontext),
        **given,
    }
    exec(compile(ast.Module(nodes, []), path, "exec"), scope)
    return SimpleNamespace(**{name: scope[name] for name in names})


def save(base: Path, folder: Path, tensors: Tensors, settings: Settings | None = None) -> Path:
    folder.mkdir()
    shutil.copy(base / "config.json", folder)
    edit_config(folder, {"quantization_config": settings or ...})
    contiguous = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(contiguous, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def pack_layers(
    base: Path, folder: Path, packer: Packer, settings: Settings, layers: tuple[str, ...] = LAYERS
) -> None:
    """Writes the folders `quantized` and `dequantized`. `layers` are the ends of modules' names."""
    stored = load_file(base / "model.safetensors")
    meant = dict(stored)
    for name in [name for name in stored if name.removesuffix(".weight").endswith(layers)]:
        module = name.removesuffix(".weight")
        tensors, meant[name] = packer(module, stored.pop(name).float())
        stored |= {f"{module}.{suffix}": tensor for suffix, tensor in tensors.items()}
    save(base, folder / "quantized", stored, settings)
    save(base, folder / "dequantized", meant)


def unquantized(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    return {"weight": weight.bfloat16()}, weight


def round_to_integers(
    weight: Tensor, groups: Tensor, bits: int, is_symmetric: bool
) -> tuple[nn.Linear, Tensor, Tensor]:
    """A layer of the rounded values, and the scales and zero points of its [rows][groups]."""
    library = definitions(AUTO_GPTQ, "auto_gptq/quantization/quantizer.py", "Quantizer", "quantize")
    quantizer = library.Quantizer()
    quantizer.configure(bits, perchannel=True, sym=is_symmetric)
    found = []
    for group in groups.unique():
        quantizer.find_params(weight[:, groups == group], weight=True)
        found.append((quantizer.scale.half().float(), quantizer.zero))
    scales, zeros = (torch.cat(columns, 1) for columns in zip(*found, strict=True))
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight.data = library.quantize(
        weight, scales[:, groups], zeros[:, groups], quantizer.maxq
    )
    return layer, scales, zeros


def column_groups(columns: int, size: int, has_act_order: bool = False, expert: int = 0) -> Tensor:
    """Layers of one width and expert get one order, as those with one input do from GPTQ."""
    shuffled = torch.randperm(columns, generator=torch.Generator().manual_seed(columns + expert))
    order = shuffled if has_act_order else torch.arange(columns)
    return (order // (columns if size == -1 else size)).int()


def gptq(settings: Settings) -> Packer:
    """Version 1 by AutoGPTQ, and version 2 by GPTQModel."""
    bits, size = settings["bits"], settings["group_size"]

    def pack(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
        rows, columns = weight.shape
        groups = column_groups(columns, size, settings["desc_act"], expert_index(module))
        layer, scales, zeros = round_to_integers(weight, groups, bits, settings["sym"])
        if settings.get("checkpoint_format") == "gptq_v2":
            member = "gptqmodel/nn_modules/qlinear/__init__.py"
            library = definitions("gptqmodel==7.7.0", member, "pack_original")
            packed = nn.Module()
            vars(packed).update(bits=bits, maxq=2**bits - 1, pack_factor=32 // bits, planar=False)
            vars(packed).update(pack_dtype_bits=32, pack_np_dtype="i4", pack_np_math_dtype="u4")
            library.pack_original(packed, layer, scales, zeros, groups)
        else:
            member = "auto_gptq/nn_modules/qlinear/qlinear_cuda.py"
            library = definitions(AUTO_GPTQ, member, "QuantLinear")
            # As in Qwen2's files, the layers that have no bias get one of zeros.
            has_surplus_bias = not module.endswith(("q_proj", "k_proj", "v_proj"))
            packed = library.QuantLinear(bits, size, columns, rows, has_surplus_bias)
            packed.pack(layer, scales, zeros, groups)
        return packed.half().state_dict(), layer.weight.data

    return pack


def awq(size: int, is_symmetric: bool = False) -> Packer:
    def pack(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
        library = definitions("autoawq==0.2.9", "awq/modules/linear/gemm.py", "WQLinear_GEMM")
        groups = column_groups(weight.shape[1], size)
        layer, scales, zeros = round_to_integers(weight, groups, 4, is_symmetric)
        packed = library.WQLinear_GEMM.from_linear(layer, 4, size, scales=scales.T, zeros=zeros.T)
        return packed.state_dict(), layer.weight.data

    return pack


def fp8_blocks(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    """By transformers, which defines this layout."""
    quantizer = SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config())
    tensors = Fp8Quantize(quantizer).convert({"weight": weight})
    codes, scales = tensors["weight"], tensors["weight_scale_inv"]
    return tensors, codes.float() * scales.kron(torch.ones(128, 128))


def spread_largest(weight: Tensor, block: tuple[int, int]) -> tuple[Tensor, Callable]:
    """Each block's largest magnitude, and a function that spreads such a grid over the weight."""
    largest = nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)[0]
    largest[largest == 0] = 1  # Zeros can have any scale but zero.
    rows, columns = weight.shape
    return largest, lambda grid: grid.kron(torch.ones(block))[:rows, :columns]


def static_input_scale(module: str) -> float:
    return STATIC_INPUT_SCALE * (1 + expert_index(module) % 4 / 3)


def fp8(
    block: tuple[int | None, int | None], shape: tuple[int, ...] | None, is_static: bool = False
) -> Packer:
    """By torch's own rounding. A side of None is the whole weight's. `shape` is the scales'."""

    def pack(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
        sides = tuple(side or whole for side, whole in zip(block, weight.shape, strict=True))
        largest, spread = spread_largest(weight, sides)
        scales = largest / LARGEST_FP8
        codes = (weight / spread(scales)).to(FP8)
        tensors = {"weight": codes, "weight_scale": scales if shape is None else scales.view(shape)}
        if is_static:
            tensors["input_scale"] = torch.tensor(static_input_scale(module))
        return tensors, codes.float() * spread(scales)

    return pack


def mxfp8(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    largest, spread = spread_largest(weight, (1, 32))
    exponents = (largest.double() / LARGEST_FP8).log2().ceil().float()
    codes = (weight / spread(exponents.exp2())).to(FP8)
    tensors = {"weight": codes, "weight_scale_inv": (exponents + 127).to(torch.uint8)}
    return tensors, codes.float() * spread(exponents.exp2())


def quark_mxfp4(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    library = definitions("amd-quark==0.13", "quark/torch/utils/pack.py", "PackMethod", "Pack_fp4")
    largest, spread = spread_largest(weight, (1, 32))
    exponents = largest.log2().floor() - 2
    distances = (weight.abs() / spread(exponents.exp2()))[..., None] - FP4_MAGNITUDES
    values = FP4_MAGNITUDES[distances.abs().argmin(-1)] * weight.sign()
    codes = library.Pack_fp4("per_group", "fp4").pack(values, reorder=False)
    tensors = {"weight": codes, "weight_scale": (exponents + 127).to(torch.uint8)}
    return tensors, values * spread(exponents.exp2())


@functools.cache
def modelopt_nvfp4_tensor() -> Any:
    folder = "modelopt/torch/quantization"
    names = "reduce_amax", "reduce_block_amax", "reduce_block_padding"
    given = {"F": nn.functional, "_FP8_DTYPES": (FP8,)}
    helpers = definitions(MODELOPT, f"{folder}/utils/core_utils.py", *names, **given)
    base = definitions(MODELOPT, f"{folder}/qtensor/base_qtensor.py", "BaseQuantizedTensor")
    return definitions(
        MODELOPT,
        f"{folder}/qtensor/nvfp4_tensor.py",
        *("_cast_per_block_scale_to_fp8", "NVFP4QTensor"),
        **vars(helpers) | vars(base),
        DTensor=type(None),
        E2M1_MAX=6,
        E4M3_MAX=LARGEST_FP8,
        e2m1_values=torch.cat([FP4_MAGNITUDES, -FP4_MAGNITUDES]),
        e2m1_bounds=(FP4_MAGNITUDES[:-1] + FP4_MAGNITUDES[1:]) / 2,
    ).NVFP4QTensor


def modelopt_nvfp4(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    codes, scales, whole = modelopt_nvfp4_tensor().quantize(weight, 16)
    meant = codes.dequantize(scale=scales, double_scale=whole, block_sizes={-1: 16})
    tensors = {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": whole}
    return tensors | {"input_scale": torch.tensor(STATIC_INPUT_SCALE)}, meant


def extremes(weight: Tensor, args: Any) -> tuple[Tensor, Tensor]:
    """The least and the greatest value under each scale, as llm-compressor observes them."""
    rows, columns = weight.shape
    block = {
        "tensor": (rows, columns),
        "channel": (1, columns),
        "group": (1, args.group_size),
        "tensor_group": (1, args.group_size),
        "block": args.block_structure,
    }[args.strategy]
    pool = functools.partial(nn.functional.max_pool2d, kernel_size=block, ceil_mode=True)
    return -pool(-weight[None])[0], pool(weight[None])[0]


def compress(base: Path, folder: Path, groups: Settings, ignore: list[str]) -> None:
    """As pack_layers, by compressed-tensors, which writes the config too."""
    # The other packers also serve on a machine without it.
    from compressed_tensors import quantization as ct
    from compressed_tensors.compressors import BaseCompressor, ModelCompressor
    from compressed_tensors.compressors.nvfp4 import base as nvfp4
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    separate_experts(model)
    if any(name.endswith("shared_expert_gate") for name, _ in model.named_modules()):
        ignore = [*ignore, "re:.*shared_expert_gate"]
    ct.apply_quantization_config(model, ct.QuantizationConfig(config_groups=groups, ignore=ignore))
    layers = {
        stored_name(model, name): layer
        for name, layer in model.named_modules()
        if hasattr(layer, "quantization_scheme")
    }
    for name, layer in layers.items():
        args = layer.quantization_scheme.weights
        whole = getattr(layer, "weight_global_scale", None)
        if whole is not None:
            whole.data = generate_gparam(*layer.weight.data.aminmax())
        scales, zeros = calculate_qparams(*extremes(layer.weight.data, args), args, whole)
        layer.weight_scale.data = scales.view(layer.weight_scale.shape)
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data = zeros.view(layer.weight_scale.shape)
        for key in {"input_scale", "input_global_scale"} & layer.state_dict().keys():
            getattr(layer, key).data.fill_(static_input_scale(name))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)

    unpack_to_float32 = functools.partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)
    meant = load_file(base / "model.safetensors")
    stored = {
        name: tensor for name, tensor in meant.items() if name.rsplit(".", 1)[0] not in layers
    }
    for name, layer in layers.items():
        tensors = layer.state_dict()
        stored |= {f"{name}.{suffix}": tensor for suffix, tensor in tensors.items()}
        # The library dequantizes in the type of the scales.
        if tensors["weight_scale"].is_floating_point():
            tensors["weight_scale"] = tensors["weight_scale"].float()
        scheme = layer.quantization_scheme
        library = BaseCompressor.get_value_from_registry(scheme.format.value)
        with mock.patch.object(nvfp4, "unpack_fp4_from_uint8", unpack_to_float32):
            meant[f"{name}.weight"] = library.decompress(tensors, scheme)["weight"]
    compressor.update_config(save(base, folder / "quantized", stored))
    save(base, folder / "dequantized", meant)
