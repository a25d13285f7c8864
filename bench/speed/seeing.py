"""Qwen3.5 with its vision tower, and a tokenizer that has a token for each byte."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speed.floors import Cost, gemm_cost
from speed.hybrid import Hybrid
from speed.processes import Command

PATCH, MERGE, FRAMES = 16, 2, 2
SPECIAL_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "image_token_id": "<|image_pad|>",
    "vision_end_token_id": "<|vision_end|>",
    "video_token_id": "<|video_pad|>",
    "eos_token_id": "<|im_end|>",
}
BYTES = 256
TEMPLATE = (
    "{% for message in messages %}{% for part in message.content %}{% if part.type == 'text' %}"
    "{{ part.text }}{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}{% endfor %}"
    "{% endfor %}\nAnswer:"
)
PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "processor_class": "Qwen3VLProcessor",
    "size": {"shortest_edge": 1 << 16, "longest_edge": 1 << 24},
    "patch_size": PATCH,
    "merge_size": MERGE,
    "temporal_patch_size": FRAMES,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}


@dataclass(frozen=True)
class Tower:
    layers: int = 27
    hidden: int = 1152
    intermediate: int = 4304
    heads: int = 16

    def costs(self, width: int, height: int, output: int) -> list[Cost]:
        """For an image whose area needs no scaling, and a language model that is `output` wide."""
        tokens = round(width / (PATCH * MERGE)) * round(height / (PATCH * MERGE))
        rows, joined = tokens * MERGE**2, self.hidden * MERGE**2
        layer = [
            gemm_cost(3 * self.hidden, self.hidden, rows),
            Cost(flops=4 * rows * rows * self.hidden),
            gemm_cost(self.hidden, self.hidden, rows),
            gemm_cost(self.intermediate, self.hidden, rows).times(2),
        ]
        return [
            gemm_cost(self.hidden, 3 * FRAMES * PATCH**2, rows),
            *(cost.times(self.layers) for cost in layer),
            gemm_cost(joined + output, joined, tokens),
        ]


def byte_tokenizer() -> dict[str, Any]:
    # Byte-level BPE spells the bytes that are not printable as the characters from 256 on.
    printable = [*range(ord("!"), ord("~") + 1), *range(0xA1, 0xAD), *range(0xAE, BYTES)]
    letters = [*printable, *range(BYTES, 2 * BYTES - len(printable))]
    switches = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": text, "special": True, **switches}
            for token, text in enumerate(SPECIAL_TOKENS.values(), BYTES)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": {chr(c): i for i, c in enumerate(letters)}, "merges": []},
    }


@dataclass(frozen=True)
class Seeing(Hybrid):
    tower: Tower = Tower()

    @property
    def name(self) -> str:
        return "qwen3_5-vision"

    @property
    def flags(self) -> Command:
        return ["--limit-mm-per-prompt", '{"image": 1, "video": 0}', "--max-model-len", 16384]

    @property
    def takes_text(self) -> bool:
        return True

    def config(self) -> dict[str, Any]:
        text = super().config()
        text["full_attention_interval"] = min(text["full_attention_interval"], self.shape.layers)
        text["vocab_size"] = max(text["vocab_size"], 2 * BYTES)
        text["rope_parameters"] = {
            "rope_type": "default",
            "rope_theta": text.pop("rope_theta"),
            "partial_rotary_factor": text.pop("partial_rotary_factor"),
            "mrope_section": [11, 11, 10],
            "mrope_interleaved": True,
        }
        quantization = text.pop("quantization_config")
        # As released, the tower is not quantized.
        products = ["attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2"]
        plain = [f"blocks.{i}.{name}" for i in range(self.tower.layers) for name in products]
        plain += ["merger.linear_fc1", "merger.linear_fc2"]
        quantization["modules_to_not_convert"] = [
            *(
                name.replace("model.", "model.language_model.")
                for name in quantization["modules_to_not_convert"]
            ),
            *(f"model.visual.{name}" for name in plain),
        ]
        del text["architectures"]
        return {
            "architectures": ["Qwen3_5ForConditionalGeneration"],
            "model_type": "qwen3_5",
            "text_config": text,
            "quantization_config": quantization,
            "vision_config": {
                "depth": self.tower.layers,
                "hidden_size": self.tower.hidden,
                "intermediate_size": self.tower.intermediate,
                "num_heads": self.tower.heads,
                "out_hidden_size": self.shape.hidden,
                "deepstack_visual_indexes": [],
            },
            **{key: token for token, key in enumerate(SPECIAL_TOKENS, BYTES)},
        }

    def write_files(self, folder: Path) -> None:
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
        video = PROCESSOR | {"video_processor_type": "Qwen3VLVideoProcessor"}
        for name, content in {
            "tokenizer.json": byte_tokenizer(),
            "tokenizer_config.json": settings | {"eos_token": SPECIAL_TOKENS["eos_token_id"]},
            "preprocessor_config.json": PROCESSOR,
            "video_preprocessor_config.json": video,
        }.items():
            (folder / name).write_text(json.dumps(content))
