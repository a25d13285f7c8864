"""Models that embed or rerank: real ones, and tiny random ones written by transformers."""

import json
import random
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

MAX_LENGTH = 400
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<turn>"]
WORDS = [f"w{number}" for number in range(150)]
VOCABULARY = [*SPECIALS, "yes", "no", "query", "document", "task", "0", "1", "2", "3", "4", *WORDS]
SIZES = {
    "vocab_size": len(VOCABULARY),
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 200,
    "max_position_embeddings": MAX_LENGTH,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2}
FAMILIES = {
    "bert": {"num_attention_heads": 2},
    "xlm-roberta": {
        "num_attention_heads": 4,
        "type_vocab_size": 1,
        "hidden_act": "gelu_new",
        "max_position_embeddings": MAX_LENGTH + 2,
    },
    "qwen3": {**GROUPED, "head_dim": 128, "tie_word_embeddings": True},
    "qwen2": GROUPED,
    "llama": {**GROUPED, "head_dim": 64},
    "mistral": {**GROUPED, "sliding_window": MAX_LENGTH, "max_position_embeddings": 4096},
}

transformers.logging.disable_progress_bar()


def real_embedder(name):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


def texts_of(*lengths):
    """Of so many tokens each, without the special ones."""
    chance = random.Random(0)
    return [" ".join(chance.choices(WORDS, k=length)) for length in lengths]


def write_tokenizer(folder, family, chat_template=None):
    vocabulary = {word: index for index, word in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(SPECIALS)
    frames = {
        "bert": processors.BertProcessing(("</s>", 2), ("<s>", 0)),
        "xlm-roberta": processors.RobertaProcessing(("</s>", 2), ("<s>", 0)),
    }
    ending = processors.TemplateProcessing("$A </s>", "$A $B </s>", [("</s>", 2)])
    tokenizer.post_processor = frames.get(family, ending)
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if family == "bert" else [])]
    saved = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        eos_token="</s>",
        model_max_length=MAX_LENGTH,
        model_input_names=names,
        chat_template=chat_template,
    )
    saved.save_pretrained(folder)
    return saved


def write_embedder(folder, family, head="AutoModel", chat_template=None, **settings):
    """Gives the model, whose weights are exact in any 16-bit type, and its tokenizer."""
    config = transformers.AutoConfig.for_model(family, **{**SIZES, **FAMILIES[family], **settings})
    model = getattr(transformers, head).from_config(config).eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        values = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim == 2:
            values *= 1 if "embed" in name else 1.3 / parameter.shape[1] ** 0.5
        else:
            values = values / 4 + (0 if name.endswith("bias") else 1)
        parameter.data = values.bfloat16().half().float()
    model.save_pretrained(folder)
    return model, write_tokenizer(folder, family, chat_template)


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def embed(server, texts, **fields):
    reply = server.post("/v1/embeddings", input=texts, **fields)
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return torch.tensor([item["embedding"] for item in reply["data"]])


def score(server, queries, documents, **fields):
    reply = server.post("/score", queries=queries, documents=documents, **fields)
    return torch.tensor([item["score"] for item in reply["data"]])


def assert_same(ours, theirs):
    """As float32 on both sides allows."""
    torch.testing.assert_close(
        torch.as_tensor(ours), torch.as_tensor(theirs).float().cpu(), atol=3e-5, rtol=1e-5
    )
