"""vLLM's W4A16 kernels and FlashMLA, called as its layers do. The protocol is torch_peer.py's."""

import importlib
import math
from collections.abc import Callable

import torch
from torch import Tensor

from speed.floors import layer_gemm_costs
from speed.precision import GROUP_SIZE, W4A16
from speed.shape import BFLOAT16_BYTES, Shape
from torch_peer import MOST_FLOPS_IN_A_GRAPH, MOST_PASSES, Peer, serve

BITS = 4
CODES_IN_A_WORD = 32 // BITS
CODE_DEVIATION = 4.6
# As in op_bench.
ROTATED_LAYERS = 5
MOST_BYTES_IN_A_GRAPH = 8e9
LATENT, ROPE, LATENT_PAGE = 512, 64, 64

# Multiplies its input by one packed weight.
Product = Callable[[Tensor], object]


class KernelPeer(Peer):
    def __init__(self, device: str, shape: Shape) -> None:
        super().__init__(device, shape)
        self.ops = importlib.import_module("vllm._custom_ops")
        self.code_type = importlib.import_module("vllm.scalar_type").scalar_types.uint4b8

    def marlin(self, rows: int, seconds: float) -> float:
        return self._time_layer(self._pack_for_marlin, rows, seconds)

    def machete(self, rows: int, seconds: float) -> float:
        return self._time_layer(self._pack_for_machete, rows, seconds)

    def flash_mla(self, heads: int, count: int, context: int, rows: int, seconds: float) -> float:
        """On shuffled pages, with another cache in each pass, and one plan for them all."""
        flash = importlib.import_module("vllm.third_party.flashmla.flash_mla_interface")
        pages = count * math.ceil(context / LATENT_PAGE)
        by_bytes = MOST_BYTES_IN_A_GRAPH / (BFLOAT16_BYTES * (LATENT + ROPE) * count * context)
        by_flops = MOST_FLOPS_IN_A_GRAPH / (4 * LATENT * heads * rows * count * context)
        passes = max(int(min(by_bytes, by_flops, MOST_PASSES)), 3)
        caches = [self._random(pages, LATENT_PAGE, 1, LATENT + ROPE) for _ in range(passes)]
        queries = self._random(count, rows, heads, LATENT + ROPE)
        table = torch.randperm(pages, device=self.device).int().view(count, -1)
        lengths = torch.full((count,), context, dtype=torch.int32, device=self.device)
        plan, _ = flash.get_mla_metadata()

        def run() -> None:
            for cache in caches:
                flash.flash_mla_with_kvcache(
                    queries, cache, table, lengths, LATENT, plan, causal=True
                )

        return self._time(self._capture(run), seconds) / passes

    def _time_layer(self, pack: Callable[[int, int], Product], rows: int, seconds: float) -> float:
        """The four GEMMs, with other weights in each pass."""
        sizes = self.shape.layer_matrices().values()
        layers = [[pack(*size) for size in sizes] for _ in range(ROTATED_LAYERS)]
        inputs = [self._random(rows, width) for _, width in sizes]
        costs = layer_gemm_costs(self.shape, rows, W4A16)
        by_bytes = MOST_BYTES_IN_A_GRAPH / sum(cost.bytes for cost in costs)
        by_flops = MOST_FLOPS_IN_A_GRAPH / sum(cost.flops for cost in costs)
        rounds = math.ceil(min(by_bytes, by_flops, MOST_PASSES) / ROTATED_LAYERS)

        def run() -> None:
            for layer in layers * rounds:
                for product, values in zip(layer, inputs, strict=True):
                    product(values)

        return self._time(self._capture(run), seconds) / (rounds * ROTATED_LAYERS)

    def _random_gptq(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Codes and scales. Random scales need no reordering for a kernel."""
        size = width // CODES_IN_A_WORD, height
        codes = torch.randint(-(2**31), 2**31, size, device=self.device).int()
        variance = 1 / (width * CODE_DEVIATION**2)
        return codes, self._random(math.ceil(width / GROUP_SIZE), height, variance=variance)

    def _pack_for_marlin(self, height: int, width: int) -> Product:
        codes, scales = self._random_gptq(height, width)
        nothing = torch.empty(0, dtype=torch.int32, device=self.device)
        packed = self.ops.gptq_marlin_repack(
            codes, perm=nothing, size_k=width, size_n=height, num_bits=BITS
        )
        blocks = torch.cuda.get_device_properties().multi_processor_count if self.is_gpu else 1
        locks = torch.zeros(blocks, dtype=torch.int32, device=self.device)
        return lambda values: self.ops.marlin_gemm(
            a=values,
            c=None,
            b_q_weight=packed,
            b_bias=None,
            b_scales=scales,
            a_scales=None,
            global_scale=None,
            b_zeros=nothing,
            g_idx=nothing,
            perm=nothing,
            workspace=locks,
            b_q_type=self.code_type,
            size_m=len(values),
            size_n=height,
            size_k=width,
            use_fp32_reduce=True,
        )

    def _pack_for_machete(self, height: int, width: int) -> Product:
        codes, scales = self._random_gptq(height, width)
        packed = self.ops.machete_prepack_B(
            codes.t().contiguous().t(),
            a_type=scales.dtype,
            b_type=self.code_type,
            group_scales_type=scales.dtype,
        )
        return lambda values: self.ops.machete_mm(
            a=values,
            b_q=packed,
            b_type=self.code_type,
            b_group_scales=scales,
            b_group_size=GROUP_SIZE,
        )


if __name__ == "__main__":
    serve(KernelPeer)
