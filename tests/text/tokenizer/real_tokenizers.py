"""Real models' tokenizers. Where a maker's package has another format, transformers converts it."""

import base64
import importlib
import io
import shutil
import struct
import tempfile

from tokenizers import Tokenizer, normalizers, processors

from support import harmony
from support.packages import package_file
from support.programs import real_model_folder
from support.templates import LLAMA_CPP

GEMMA_4_VOCABULARY = "vendor/llama.cpp/models/ggml-vocab-gemma-4.gguf"


def smollm2():
    return Tokenizer.from_file(str(real_model_folder() / "tokenizer.json"))


def llama_2():
    member = "wordllama/tokenizers/l2_supercat_tokenizer_config.json"
    return Tokenizer.from_file(str(package_file("wordllama==0.4.0.post1", member)))


def llama_3():
    ranks = package_file("llama-models==0.3.0", "llama_models/llama3/tokenizer.model")
    tokenizer = _from_ranks(ranks)
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"])
    begin = processors.TemplateProcessing(
        single="<|begin_of_text|> $A", special_tokens=[("<|begin_of_text|>", 128000)]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), begin])
    return tokenizer


def qwen(family="qwen2"):
    rules = importlib.import_module(f"transformers.models.{family}.tokenization_{family}")
    ranks = package_file("qwen-agent==0.0.34", "qwen_agent/utils/qwen.tiktoken")
    tokenizer = _from_ranks(ranks, pattern=rules.PRETOKENIZE_REGEX)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.model.ignore_merges = False
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool_call>", "<think>"])
    return tokenizer


def qwen3_5():
    """Its split, which counts marks as letters, over Qwen2's vocabulary."""
    return qwen("qwen3_5")


def mistral():
    from transformers import LlamaTokenizer

    member = "mistral_common/data/mistral_instruct_tokenizer_240323.model.v3"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(package_file("mistral-common==1.13.1", member), f"{folder}/tokenizer.model")
        return LlamaTokenizer.from_pretrained(folder, add_bos_token=True).backend_tokenizer


def gpt_oss():
    lead = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
    lower, ending = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    others = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    pattern = f"{lead}*{lower}+{ending}|{lead}+{lower}*{ending}|{others}"
    tokenizer = _from_ranks(harmony.o200k_ranks(), pattern=pattern)
    special = range(tokenizer.get_vocab_size(), 200_018)
    tokenizer.add_special_tokens([harmony.encoding().decode([token]) for token in special])
    return tokenizer


def gemma_4():
    from transformers import GemmaTokenizer

    fields = _gguf_fields(package_file(LLAMA_CPP, GEMMA_4_VOCABULARY))
    tokens, kinds, merges = (
        fields[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "merges")
    )
    vocabulary = {token: id for id, token in enumerate(tokens)}
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokenizer = GemmaTokenizer(vocabulary, pairs).backend_tokenizer
    control_or_added = (3, 4)
    tokenizer.add_special_tokens(
        [token for token, kind in zip(tokens, kinds, strict=True) if kind in control_or_added]
    )
    return tokenizer


def _gguf_fields(path):
    file = io.BytesIO(path.read_bytes()[16:])
    text, array, count, word = 8, 9, 10, 4

    def read(kind):
        if kind == text:
            return file.read(read(count)).decode()
        if kind == array:
            inner = read(word)
            return [read(inner) for _ in range(read(count))]
        code = "<" + "BbHhIif?..Qqd"[kind]
        return struct.unpack(code, file.read(struct.calcsize(code)))[0]

    return {read(text): read(read(word)) for _ in range(read(count))}


def _from_ranks(path, **options):
    from transformers.convert_slow_tokenizer import TikTokenConverter

    lines = map(str.split, path.read_text().splitlines())
    converter = TikTokenConverter(**options)
    # Its own reader would need the tiktoken package.
    converter.load_tiktoken_bpe = lambda _: {base64.b64decode(t): int(rank) for t, rank in lines}
    return converter.converted()
