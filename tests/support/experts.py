"""What mixtures of experts need beyond dense checkpoints: safe routing, and separate experts."""

import re

import torch
from torch import Tensor, nn
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

MIXTRAL_NAMES = {"mlp": "block_sparse_moe", "gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}
LEAST_MARK, GREATEST_MARK = 3, 4.5
MARK_GAIN = 0.7
QUIET = 1 / 8


def moe_blocks(model: nn.Module) -> list[nn.Module]:
    return [layer.mlp for layer in model.model.layers if hasattr(layer.mlp, "experts")]


@torch.no_grad()
def vary_experts(model: nn.Module) -> None:
    """Gives each expert another size, so that it cannot pass with its neighbour's scales."""
    for block in moe_blocks(model):
        gains = torch.logspace(-0.5, 0.5, model.config.num_experts, base=2)[:, None, None]
        block.experts.gate_up_proj *= gains
        block.experts.down_proj /= gains


@torch.no_grad()
def mark_experts(table: Tensor, experts: int, top_k: int, generator: torch.Generator) -> None:
    chosen = torch.rand(len(table), experts, generator=generator).topk(top_k).indices
    marks = torch.empty(chosen.shape).uniform_(LEAST_MARK, GREATEST_MARK, generator=generator)
    table[:, :experts] = torch.zeros(len(table), experts).scatter(1, chosen, marks)


@torch.no_grad()
def route_by_marks(router: Tensor, generator: torch.Generator) -> None:
    experts = len(router)
    order = torch.randperm(experts, generator=generator)
    router *= QUIET
    router[:, :experts] = MARK_GAIN * torch.eye(experts)[order]


@torch.no_grad()
def rule_out_near_ties(model: nn.Module, generator: torch.Generator) -> None:
    """In 16 bits a near tie can flip an expert, and one flip outweighs all rounding errors.

    So the first channels of a token's embedding mark its experts, the layers add little to those
    channels, and each router reads them in an order of its own. The rest of the state still moves
    the weights, and the gap is small enough that it matters whether they are renormalized.
    """
    experts, top_k = model.config.num_experts, model.config.num_experts_per_tok
    mark_experts(model.model.embed_tokens.weight, experts, top_k, generator)
    for name, parameter in model.named_parameters():
        if name.endswith("experts.down_proj"):
            parameter[:, :experts] *= QUIET
        elif any(part in name for part in ("o_proj", "out_proj", "down_proj")):
            parameter[:experts] *= QUIET
        elif "post_attention_layernorm" in name:
            parameter[:experts] = 1
    for block in moe_blocks(model):
        route_by_marks(block.gate.weight, generator)


def linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone())
    return layer


class Expert(nn.Module):
    def __init__(self, gate_up: Tensor, down: Tensor) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = map(linear, gate_up.chunk(2))
        self.down_proj = linear(down)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.down_proj(nn.functional.silu(self.gate_proj(inputs)) * self.up_proj(inputs))


class SeparateExperts(nn.ModuleList):
    def forward(self, inputs: Tensor, choices: Tensor, weights: Tensor) -> Tensor:
        outputs = torch.zeros_like(inputs)
        for index in choices.unique().tolist():
            rows, ranks = torch.where(choices == index)
            weighted = self[index](inputs[rows]) * weights[rows, ranks, None]
            outputs.index_add_(0, rows, weighted.to(outputs.dtype))
        return outputs


def separate_experts(model: nn.Module) -> None:
    """Turns transformers' stacks into linear layers, which a quantizer or a hook can reach.

    gpt-oss's stay, since they are no plain SwiGLU.
    """
    for block in moe_blocks(model):
        if not isinstance(block.experts, SeparateExperts | GptOssExperts):
            stacks = block.experts.gate_up_proj, block.experts.down_proj
            block.experts = SeparateExperts(map(Expert, *stacks))


def stored_name(model: nn.Module, module: str) -> str:
    """What the released checkpoints call a module of a model with separate experts."""
    names = MIXTRAL_NAMES if model.config.model_type == "mixtral" else {}
    return ".".join(names.get(part, part) for part in module.split("."))


def expert_index(module: str) -> int:
    """Zero for a module that belongs to no expert."""
    match = re.search(r"\.experts\.(\d+)\.", module)
    return int(match[1]) if match else 0
