"""The MTP head of Qwen3.5 and Qwen3-Next, put together from transformers' layers.

transformers itself skips these tensors. The wiring is that of vLLM and SGLang.
"""

import copy
from types import SimpleNamespace

import torch
import transformers
from torch import nn

from support.checkpoints import edit_config, edit_tensors, read_config, scaled
from support.drafters import FAVOURED
from support.experts import separate_experts

FAVOURED_GAIN = 10


class MtpHead(nn.Module):
    def __init__(self, target):
        super().__init__()
        config = copy.deepcopy(target.config)
        config.layer_types = ["full_attention"]
        config._attn_implementation = config._experts_implementation = "eager"
        width = config.hidden_size
        norm, layer = type(target.model.norm), type(target.model.layers[0])
        self.pre_fc_norm_embedding = norm(width, config.rms_norm_eps)
        self.pre_fc_norm_hidden = norm(width, config.rms_norm_eps)
        self.fc = nn.Linear(2 * width, width, bias=False)
        self.layers = nn.ModuleList([layer(config, 0)])
        self.norm = norm(width, config.rms_norm_eps)
        generator = torch.Generator().manual_seed(2)
        for name, parameter in self.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            value = noise / 4 if "norm" in name else scaled(name, noise)
            parameter.data = value.bfloat16().to(target.dtype)

    def forward(self, target, tokens, hidden):
        embedded = self.pre_fc_norm_embedding(target.model.embed_tokens(torch.tensor([tokens])))
        states = self.fc(torch.cat([embedded, self.pre_fc_norm_hidden(hidden)], -1))
        axes = (3, 1) if target.config.model_type.startswith("qwen3_5") else (1,)
        rotations = target.model.rotary_emb(states, torch.arange(len(tokens)).expand(*axes, -1))
        mask = torch.full((1, 1, len(tokens), len(tokens)), -torch.inf).triu(1).to(states.dtype)
        return self.norm(self.layers[0](states, rotations, attention_mask=mask))

    def logits(self, target, hidden, text, newest):
        """Those for the draft after `newest`, whose first token follows `text`.

        `hidden` is the target's output, for that text or a longer one.
        """
        tokens, hidden = text[1:], hidden[:, : len(text)]
        for token in newest:
            tokens = [*tokens, token]
            hidden = torch.cat([hidden, self(target, tokens, hidden)[:, -1:]], 1)
        return target.lm_head(hidden[0, -1])


def favour_two_tokens(tensors):
    (table,) = [name for name in tensors if "lm_head" in name] or [
        name for name in tensors if "embed_tokens" in name
    ]
    row = FAVOURED_GAIN * tensors[table][FAVOURED[0]]
    tensors[table][FAVOURED] = torch.stack([row, -row])


def add_mtp(folder, has_stacked_experts=False):
    """The head shares the model's lm_head, which therefore comes to favour two tokens."""
    target = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="bfloat16")
    head = MtpHead(target)
    if not has_stacked_experts:
        separate_experts(SimpleNamespace(model=head))

    def add(tensors):
        tensors |= {f"mtp.{name}": tensor for name, tensor in head.state_dict().items()}
        favour_two_tokens(tensors)

    edit_tensors(folder / "model.safetensors", add)
    if text := read_config(folder).get("text_config"):
        edit_config(folder, {"text_config": {**text, "mtp_num_hidden_layers": 1}})
    return folder
