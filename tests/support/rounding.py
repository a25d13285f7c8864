"""Makes transformers round to FP8 where a server does."""

import itertools

import torch

from support.packers import FP8, LARGEST_FP8


def round_input(
    scale: torch.Tensor | None, layer: torch.nn.Module, inputs: tuple[torch.Tensor]
) -> torch.Tensor:
    """By the static scale if there is one, and else by one for each token."""
    (values,) = inputs
    if scale is None:
        scale = values.float().abs().amax(-1, keepdim=True) / LARGEST_FP8
    codes = (values.float() / scale).clamp(-LARGEST_FP8, LARGEST_FP8).to(FP8)
    return (codes.float() * scale).to(values.dtype)


class RoundedCache(torch.overrides.TorchFunctionMode):
    """`scales` are those of each layer's keys and values."""

    def __init__(self, scales):
        super().__init__()
        self.layers = itertools.cycle(scales)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            queries, *planes = args
            for index, scale in enumerate(next(self.layers)):
                codes = (planes[index].float() / scale).clamp(-LARGEST_FP8, LARGEST_FP8).to(FP8)
                planes[index] = (codes.float() * scale).to(queries.dtype)
            args = (queries, *planes)
        return function(*args, **(kwargs or {}))
