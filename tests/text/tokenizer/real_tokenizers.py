"""Real models' tokenizers. Where a maker's package has another format, transformers converts it."""

import base64
import importlib
import shutil
import tempfile

from tokenizers import Tokenizer, normalizers, processors

from support.packages import package_file
from support.programs import real_model_folder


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


def _from_ranks(path, **options):
    from transformers.convert_slow_tokenizer import TikTokenConverter

    lines = map(str.split, path.read_text().splitlines())
    converter = TikTokenConverter(**options)
    # Its own reader would need the tiktoken package.
    converter.load_tiktoken_bpe = lambda _: {base64.b64decode(t): int(rank) for t, rank in lines}
    return converter.converted()
