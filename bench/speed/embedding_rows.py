"""Row R3: embeddings of ragged texts, over HTTP. R3C is its part on the CPU."""

import json
import math
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from speed.case import SENTENCE_TRANSFORMERS, Case, Timing
from speed.floors import Cost
from speed.processes import BenchError, Command
from speed.results import OURS, Target, Unit
from speed.rig import VLLM, Rig
from speed.server import Server
from speed.shape import Shape

TEXTS = 10_000
CLIENTS = 16
TEXTS_PER_REQUEST = 64
# Both engines take these.
LIMITS: Command = [
    *("--runner", "pooling", "--max-model-len", 512, "--no-enable-prefix-caching"),
    *("--max-num-seqs", 1024, "--max-num-batched-tokens", 16384),
]
# vLLM refuses a text with more characters for each token than the longest token has.
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[UNUSED_LONG_TOKEN]"]

BERT_BASE = Shape(12, 768, 3072, 30522, query_heads=12, kv_heads=12, head_dim=64)
QWEN3_SMALL = Shape(28, 1024, 3072, 151669, query_heads=16, kv_heads=8, head_dim=128)


def ragged_lengths(count: int, least: int, most: int) -> list[int]:
    """Log-uniform, so that most texts are short and most tokens are in long ones."""
    chance = random.Random(0)
    return [round(least * (most / least) ** chance.random()) for _ in range(count)]


def texts_of(lengths: Sequence[int], words: Sequence[str]) -> list[str]:
    """Each word is one token, and a tokenizer adds two."""
    chance = random.Random(1)
    return [" ".join(chance.choices(words, k=length - 2)) for length in lengths]


def served_seconds(server: Server, model: Path, texts: Sequence[str], tokens: int) -> float:
    """A first pass over some of the texts warms the server."""
    pieces = (texts[i : i + TEXTS_PER_REQUEST] for i in range(0, len(texts), TEXTS_PER_REQUEST))
    shared = {"model": str(model), "encoding_format": "base64"}
    bodies = [json.dumps({**shared, "input": piece}) for piece in pieces]
    server.await_reply("/v1/embeddings", json.dumps({**shared, "input": texts[0]}))
    send = partial(server.ask, "/v1/embeddings")
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(send, bodies[: math.ceil(len(bodies) / 10)]))
        start = time.perf_counter()
        replies = list(pool.map(send, bodies))
        seconds = time.perf_counter() - start
    counted = sum(json.loads(reply)["usage"]["prompt_tokens"] for reply in replies)
    if counted != tokens:
        raise BenchError(f"the server read {counted} tokens, and the texts have {tokens}")
    return seconds


@dataclass(frozen=True)
class Embedder:
    """Random weights, and a tokenizer of made-up words."""

    name: str
    shape: Shape
    is_bert: bool

    def words(self) -> list[str]:
        return [f"w{number}" for number in range(min(self.shape.vocab, 30000) - len(SPECIALS))]

    def config(self) -> dict[str, Any]:
        shape = self.shape
        family = {"architectures": ["BertModel"], "model_type": "bert", "dtype": "float16"}
        if not self.is_bert:
            family = {
                "architectures": ["Qwen3ForCausalLM"],
                "model_type": "qwen3",
                "dtype": "bfloat16",
            }
        heads = {"num_key_value_heads": shape.kv_heads, "head_dim": shape.head_dim}
        return {
            **family,
            **({} if self.is_bert else {**heads, "tie_word_embeddings": True}),
            "num_hidden_layers": shape.layers,
            "hidden_size": shape.hidden,
            "intermediate_size": shape.intermediate,
            "vocab_size": shape.vocab,
            "num_attention_heads": shape.query_heads,
            "max_position_embeddings": 512,
        }

    def write(self, folder: Path) -> None:
        vocabulary = {word: index for index, word in enumerate([*SPECIALS, *self.words()])}
        pieces = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
        tokenizer = {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
            "model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": vocabulary, **pieces},
        }
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
        folder.mkdir(exist_ok=True)
        for name, content in (
            ("config", self.config()),
            ("tokenizer", tokenizer),
            ("tokenizer_config", settings),
        ):
            (folder / f"{name}.json").write_text(json.dumps(content))

    def cost(self, lengths: Sequence[int]) -> Cost:
        """Of every row in every layer, though the last layer needs less."""
        shape = self.shape
        attended = shape.query_heads * shape.head_dim
        outputs = 2 * attended + 2 * shape.kv_heads * shape.head_dim
        outputs += (2 if self.is_bert else 3) * shape.intermediate
        pairs = sum(length**2 for length in lengths) / (1 if self.is_bert else 2)
        return Cost(
            flops=shape.layers * (2 * sum(lengths) * shape.hidden * outputs + 4 * pairs * attended)
        )


def gpu_case(model: Embedder, count: int) -> Case:
    lengths = ragged_lengths(count, 16, 512)

    def seconds(engine: str, rig: Rig) -> float:
        folder = rig.scratch / model.name
        model.write(folder)
        device: Command = ["--device", rig.settings.device] if engine == OURS else []
        server = rig.plain_server(engine, [folder, "--load-format", "dummy", *LIMITS, *device])
        return served_seconds(server, folder, texts_of(lengths, model.words()), sum(lengths))

    return Case(
        "R3",
        f"Embeddings of {count:,} texts of 16 to 512 tokens, {model.name}",
        Unit("texts/s", count, is_rate=True),
        [Target(1.5, VLLM)],
        lambda rig: Timing(seconds(OURS, rig), [model.cost(lengths)]),
        {VLLM: partial(seconds, VLLM)},
    )


def cpu_case(count: int) -> Case:
    lengths = ragged_lengths(count, 8, 256)

    def load(rig: Rig) -> tuple[Path, list[str]]:
        folder = Path(rig.settings.embedder)
        if not folder.is_dir():
            from huggingface_hub import snapshot_download

            patterns = ["*.json", "model.safetensors"]
            folder = Path(snapshot_download(rig.settings.embedder, allow_patterns=patterns))
        vocabulary = json.loads((folder / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
        return folder, texts_of(
            lengths, [word for word in vocabulary if word.isascii() and word.isalnum()]
        )

    def ours(rig: Rig) -> Timing:
        folder, texts = load(rig)
        server = rig.plain_server(OURS, [folder, "--device", "cpu"])
        return Timing(served_seconds(server, folder, texts, sum(lengths)))

    def peer(rig: Rig) -> float:
        from sentence_transformers import SentenceTransformer

        folder, texts = load(rig)
        model = SentenceTransformer(str(folder), device="cpu")
        model.encode(texts[:TEXTS_PER_REQUEST])
        start = time.perf_counter()
        model.encode(texts)
        return time.perf_counter() - start

    return Case(
        "R3C",
        f"Embeddings of {count:,} texts of 8 to 256 tokens on the CPU, real weights",
        Unit("texts/s", count, is_rate=True),
        [Target(1.2, SENTENCE_TRANSFORMERS)],
        ours,
        {SENTENCE_TRANSFORMERS: peer},
        needs_ceilings=False,
    )


def cases(shape: Shape, scale: float) -> list[Case]:
    count = max(1, round(TEXTS * scale))
    is_default = shape == Shape()
    models = [
        Embedder(
            "BERT-base",
            BERT_BASE if is_default else replace(shape, kv_heads=shape.query_heads),
            is_bert=True,
        ),
        Embedder("Qwen3-0.6B", QWEN3_SMALL if is_default else shape, is_bert=False),
    ]
    return [*(gpu_case(model, count) for model in models), cpu_case(count)]
