"""Random LoRA adapters that peft writes, and the check that a server gives peft's logprobs."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import peft
import torch
import transformers

from support.checkpoints import VOCAB_SIZE
from support.experts import QUIET
from support.parity import Reference, complete, random_prompts

# Between them, they have ranks of one and of several slices, and sites that others lack.
KINDS = {
    "all": {"r": 8, "lora_alpha": 16},
    "some": {
        "r": 4,
        "lora_alpha": 3,
        "use_rslora": True,
        "only": ("q_proj", "v_proj", "_z", "_ba", "_mqa"),
    },
    "uneven": {
        "r": 16,
        "lora_alpha": 16,
        "rank_pattern": {"down_proj": 40, r"layers\.0\..*\.(k|o|out)_proj": 3},
        "alpha_pattern": {"up_proj": 5, r"layers\.1\.\w+\.[qv]_proj": 30.5},
    },
}
MAX_RANK = 48
ROUTERS = ("router.proj", "shared_expert_gate")
# What an adapter adds, beside the output of a layer that keeps its input's variance.
STRENGTH = 0.3


def projections(model):
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and name != "lm_head"
        and not name.endswith((*ROUTERS, "kv_b_proj"))
        and not re.search("visual|vision|projector|patch_merge|connector", name)
    ]


def write_adapter(base, folder, seed=0, only="", kind=transformers.AutoModelForCausalLM, **config):
    """For the projections whose names end in `only`, unless the config names its own."""
    model = kind.from_pretrained(base, dtype=torch.float32)
    targets = [name for name in projections(model) if name.endswith(only)]
    experts = getattr(model.config.get_text_config(), "num_experts", None) or 0
    config = peft.LoraConfig(**{"target_modules": targets, "r": 8, **config})
    adapted = peft.get_peft_model(model, config)
    generator = torch.Generator().manual_seed(seed)
    for module in adapted.modules():
        for name in getattr(module, "lora_A", ()):
            a, b = module.lora_A[name].weight.data, module.lora_B[name].weight.data
            a.normal_(0, a.shape[1] ** -0.5, generator=generator)
            b.normal_(0, STRENGTH * b.shape[1] ** -0.5 / module.scaling[name], generator=generator)
            b[:experts] *= QUIET  # See rule_out_near_ties.
    adapted.save_pretrained(folder)
    return folder


def write_adapters(base, folder, **options):
    return {
        name: write_adapter(base, folder / name, seed, **config, **options)
        for seed, (name, config) in enumerate(KINDS.items())
    }


def lora_flags(adapters):
    modules = [f"{name}={folder}" for name, folder in adapters.items()]
    return ["--lora-modules", *modules, "--max-lora-rank", MAX_RANK]


def with_adapter(reference, adapter):
    """A copy, since peft drops the dense MLPs of a second adapter on a model with experts."""
    own = copy.deepcopy(reference)
    for key, model in own.models.items():
        own.models[key] = peft.PeftModel.from_pretrained(
            model, adapter, autocast_adapter_dtype=False
        )
    return own


class PeftReference:
    """A Reference for the base model, under None, and for each adapter.

    `prepare` sees the 16-bit model before it gets an adapter.
    """

    def __init__(self, folder, dtype, adapters, prepare=None, **options):
        base = Reference(folder, dtype, **options)
        if prepare:
            prepare(base.models[dtype])
        self.references = {name: with_adapter(base, path) for name, path in adapters.items()}
        self.references[None] = base

    def check_each(self, by_name):
        for name, sequences in by_name.items():
            print(name)
            self.references[name].check(sequences)


def mixed_load(server, names, lengths=(2, 90), new_tokens=24, **sampling):
    """The same prompts for the base model and each adapter at once. Half of them are scored."""
    prompts = random_prompts(1, lengths, VOCAB_SIZE)

    def ask(name, index):
        echo = index % 2 == 0
        return complete(server, [prompts[index]], new_tokens, echo, model=name, **sampling)[0][0]

    with ThreadPoolExecutor(len(prompts) * (len(names) + 1)) as clients:
        replies = {
            name: [clients.submit(ask, name, index) for index in range(len(prompts))]
            for name in [None, *names]
        }
    return {name: [reply.result() for reply in each] for name, each in replies.items()}
