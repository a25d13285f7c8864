"""A model that answers any prompt with one fixed text, or a tool's result with a second."""

import json

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers

BEGIN = "<s>"
END = "<|end|>"
CUE = "<|result|>"
WIDTH = 256
PIECE_BYTES = 3


def spelled(text):
    """One character for each byte, as a byte-level vocabulary has them."""
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return "".join(piece for piece, _ in splitter.pre_tokenize_str(text))


def cut_into_new_tokens(spelling, vocabulary):
    """Cuts through markers and characters. A short rest joins the piece before it."""
    pieces = []
    while spelling:
        size = PIECE_BYTES
        while spelling[:size] in vocabulary or spelling[size:] in vocabulary:
            assert size < len(spelling), f"'{spelling}' cannot become a token of its own"
            size += 1
        pieces.append(spelling[:size])
        vocabulary[pieces[-1]] = len(vocabulary)
        spelling = spelling[size:]
    return pieces


def write_reciter(folder, template, text, special=(), after_result=None, context=4096, end=END):
    """Each token leads to the next. With no merges, a prompt holds only bytes and `special`.

    If `text` starts with one of those, it is recited as that token. The model sees only the last
    token, so for `after_result` the template ends a prompt with CUE if it ends in a tool's result.
    """
    if after_result:
        special = [*special, CUE]
        template += "{% if messages[-1].role == 'tool' %}" + CUE + "{% endif %}"
    vocabulary = {letter: id for id, letter in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    vocabulary |= {
        token: len(vocabulary) + index for index, token in enumerate([BEGIN, end, *special])
    }
    first = [token for token in special if text.startswith(token)]
    rest = cut_into_new_tokens(spelled(text.removeprefix("".join(first))), vocabulary)
    script = [vocabulary[token] for token in [*first, *rest, end]]
    # The token before each of the script's but the first.
    leaders = script[:-1]
    if after_result:
        second = cut_into_new_tokens(spelled(after_result), vocabulary)
        script += [vocabulary[token] for token in [*second, end]]
        leaders += [vocabulary[token] for token in [CUE, *second]]

    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([BEGIN, end, *special])

    config = transformers.LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=WIDTH,
        intermediate_size=8,
        num_hidden_layers=1,
        # An agent's prompt is tens of thousands of bytes, and attention is all that they cost.
        num_attention_heads=1 if after_result else 4,
        head_dim=64,
        max_position_embeddings=context,
        eos_token_id=vocabulary[end],
    )
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    places = torch.zeros(len(vocabulary), dtype=torch.long)
    places[leaders] = torch.arange(1, len(script))
    model.model.embed_tokens.weight[torch.arange(len(vocabulary)), places] = 1
    model.lm_head.weight[script, torch.arange(len(script))] = 10

    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": template, "bos_token": BEGIN, "eos_token": end}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
