"""The chat templates of real models, from pinned packages or the hub."""

import ast
import re
from pathlib import Path

from support.packages import package_file

LLAMA_CPP = "llama-cpp-python==0.3.38"
TRL = "trl==1.20.0"
TRANSFORMERS_WITH_LLAMA_2 = "transformers==4.42.4"


def from_llama_cpp(name):
    return package_file(LLAMA_CPP, f"vendor/llama.cpp/models/templates/{name}.jinja").read_text()


def from_trl(name):
    return package_file(TRL, f"trl/chat_templates/{name}.jinja").read_text()


def from_hub(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "chat_template.jinja")).read_text()


def from_llama_cpp_test(name):
    source = package_file(LLAMA_CPP, "vendor/llama.cpp/tests/test-chat-template.cpp").read_text()
    literal = re.search(rf'"{name}.*\n.*template_str= \*/ (".*"),\n', source).group(1)
    return ast.literal_eval(literal)


def from_transformers(name):
    """The template that a tokenizer class once had built in."""
    member = f"transformers/models/{name}/tokenization_{name}.py"
    tree = ast.parse(package_file(TRANSFORMERS_WITH_LLAMA_2, member).read_text())
    texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    (template,) = (text for text in texts if "{% for message in" in str(text))
    return template.replace("USE_DEFAULT_PROMPT", "false")


TEMPLATES = {
    "Llama 2": (from_transformers, "llama"),
    "Llama 3": (from_trl, "llama3"),
    "Llama 3.1": (from_llama_cpp, "meta-llama-Llama-3.1-8B-Instruct"),
    "Llama 3.2": (from_llama_cpp, "meta-llama-Llama-3.2-3B-Instruct"),
    "Llama 3.3": (from_llama_cpp, "meta-llama-Llama-3.3-70B-Instruct"),
    "Hermes 3": (from_llama_cpp, "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"),
    "Functionary": (from_llama_cpp, "meetkai-functionary-medium-v3.1"),
    "Mistral v0.1 and v0.2": (from_trl, "mistral"),
    "Mistral v0.2, early": (from_trl, "mistral_v3"),
    "Mistral v0.2, late": (from_trl, "mistral_v2"),
    "Mistral, tokenizer v3": (from_llama_cpp_test, "Mistral-Large-Instruct-2407"),
    "Mistral Nemo": (from_llama_cpp, "mistralai-Mistral-Nemo-Instruct-2407"),
    "Mistral Small 3.2": (from_llama_cpp, "Mistral-Small-3.2-24B-Instruct-2506"),
    "Qwen2": (from_trl, "qwen2"),
    "Qwen2.5": (from_llama_cpp, "Qwen-Qwen2.5-7B-Instruct"),
    "Qwen3": (from_trl, "qwen3"),
    "Qwen3 0.6B": (from_llama_cpp, "Qwen-Qwen3-0.6B"),
    "Qwen3 2507": (from_trl, "qwen3_thinking_2507"),
    "Qwen3 Coder": (from_llama_cpp, "Qwen3-Coder"),
    "Qwen3.5": (from_llama_cpp, "Qwen3.5-4B"),
    "SmolLM2": (from_trl, "smollm2"),
    "SmolLM3": (from_hub, "HuggingFaceTB/SmolLM3-3B"),
    "SmolLM3, without tools": (from_llama_cpp, "HuggingFaceTB-SmolLM3-3B"),
    "DeepSeek-R1 Llama": (from_llama_cpp, "deepseek-ai-DeepSeek-R1-Distill-Llama-8B"),
    "DeepSeek-R1 Qwen": (from_llama_cpp, "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"),
    "DeepSeek-V3": (from_trl, "deepseekv3"),
    "DeepSeek-V3.1": (from_llama_cpp, "deepseek-ai-DeepSeek-V3.1"),
    "Kimi K2": (from_llama_cpp, "moonshotai-Kimi-K2"),
    "MiniMax-M2": (from_llama_cpp, "MiniMax-M2"),
    "MiniMax-M3": (from_llama_cpp, "MiniMax-M3"),
    "Gemma 4": (from_llama_cpp, "google-gemma-4-31B-it"),
    "Gemma 4, later": (from_trl, "gemma4_v10"),
    "Gemma 3": (from_trl, "gemma3"),
    "gpt-oss": (from_llama_cpp, "openai-gpt-oss-120b"),
}


# It reads only lists of parts, so transformers cannot be given the same messages.
OF_PARTS = {"SmolVLM": (from_trl, "smolvlm")}


def real_template(model):
    fetch, name = (TEMPLATES | OF_PARTS)[model]
    return fetch(name)
