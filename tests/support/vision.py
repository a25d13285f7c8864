"""Tiny checkpoints that see, each with transformers' processor, and their reference."""

import ast
import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import tokenizers
import torch
import transformers
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from support import minimax
from support.checkpoints import Recipe, experts, heads, random_model, rope
from support.families import FAMILIES
from support.hybrid import HYBRIDS
from support.packages import package_file
from support.parity import ALTERNATIVES, Reference, Scored, token_id
from support.server import DEVICE, Server

DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"
PAGE = 16
STEP_TOKENS = 96
FIRST_SPECIAL = 256
UNUSED_INPUTS = ("input_ids", "attention_mask", "num_soft_tokens_per_image")
# In the release that the other tests use, MiniMax-M3's tower has no RoPE by column, and lets the
# images of a prompt see each other.
TRANSFORMERS_WITH_MENDED_MINIMAX = "transformers==5.27.1"

TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}{% else %}IMAGE"
    "{% endif %}{% endfor %}{% endif %}{% for call in m.tool_calls or [] %}"
    "{{ call.function | tojson }}{% endfor %}{% endfor %}[assistant]"
)


@dataclass(frozen=True)
class Seer:
    model_type: str
    text: Recipe
    tower: dict
    # The special tokens, each with the key of its id in the config if it has one.
    tokens: dict
    placeholder: str
    processor: Callable
    settings: dict | None = None
    text_settings: dict | None = None


def qwen_processor(tokenizer):
    images = transformers.Qwen2VLImageProcessorPil(
        patch_size=16,
        image_mean=[0.5, 0.4, 0.3],
        image_std=[0.5, 0.3, 0.4],
        size={"shortest_edge": 64 * 64, "longest_edge": 384 * 384},
    )
    return transformers.Qwen3VLProcessor(images, tokenizer, transformers.Qwen3VLVideoProcessor())


def idefics3_processor(tokenizer):
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 168}, max_image_size={"longest_edge": 56}
    )
    return transformers.Idefics3Processor(images, tokenizer, image_seq_len=4)


def gemma4_processor(tokenizer):
    return transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessorPil(max_soft_tokens=70),
        tokenizer,
        transformers.Gemma4VideoProcessor(),
    )


def minimax_processor(tokenizer):
    class MiniMaxM3VLImageProcessor(transformers.MiniMaxM3VLImageProcessor):
        """transformers has none for Pillow, and torchvision rounds in another way."""

        def resize(self, images, *arguments, **settings):
            size = super().resize(images, *arguments, **settings).shape[:1:-1]
            pictures = [to_pil_image(image).resize(size, self.resample) for image in images]
            return torch.stack([pil_to_tensor(picture) for picture in pictures])

    return transformers.MiniMaxM3VLProcessor(
        MiniMaxM3VLImageProcessor(), tokenizer, transformers.MiniMaxM3VLVideoProcessor()
    )


QWEN = {
    "tower": {
        "depth": 3,
        "hidden_size": 144,
        "intermediate_size": 88,
        "num_heads": 2,
        "out_hidden_size": 136,
        "num_position_embeddings": 36,
    },
    "tokens": {
        "<|vision_start|>": "vision_start_token_id",
        "<|image_pad|>": "image_token_id",
        "<|vision_end|>": "vision_end_token_id",
        "<|video_pad|>": "video_token_id",
    },
    "placeholder": "<|vision_start|><|image_pad|><|vision_end|>",
    "processor": qwen_processor,
}
QWEN3_VL = {
    **QWEN,
    "tower": QWEN["tower"] | {"deepstack_visual_indexes": [0, 2]},
    "text_settings": rope("default", 5e6, mrope_section=[24, 20, 20], mrope_interleaved=True),
}
QWEN3_SHAPE = {**heads(4, 2, 128), "num_hidden_layers": 3}
GEMMA4 = Seer(
    "gemma4",
    FAMILIES["gemma4"],
    {
        **heads(2, 2, 72),
        "num_hidden_layers": 2,
        "hidden_size": 136,
        "intermediate_size": 88,
        "position_embedding_size": 256,
        "standardize": True,
    },
    {
        "<|image>": "boi_token_id",
        "<|image|>": "image_token_id",
        "<image|>": "eoi_token_id",
        "<|audio|>": "audio_token_id",
        "<|audio>": "boa_token_id",
        "<audio|>": None,
        "<|video|>": "video_token_id",
    },
    "<|image|>",
    gemma4_processor,
    text_settings={"use_bidirectional_attention": "vision"},
)
TILE_NAMES = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
DENSE_MINIMAX = {
    key: value for key, value in minimax.TEXT_CONFIG.items() if key != "sparse_attention_config"
} | {"num_hidden_layers": 2, "moe_layer_freq": [0, 0], "max_position_embeddings": 1024}

SEERS = {
    "idefics3": Seer(
        "idefics3",
        Recipe("llama", heads(4, 2, 64)),
        {
            "num_hidden_layers": 2,
            "hidden_size": 128,
            "intermediate_size": 88,
            "num_attention_heads": 2,
            "image_size": 56,
            "patch_size": 14,
        },
        {
            "<image>": "image_token_id",
            **dict.fromkeys(["<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]),
            **dict.fromkeys(TILE_NAMES),
        },
        "<image>",
        idefics3_processor,
        settings={"pad_token_id": 0},
    ),
    "qwen3_5": Seer("qwen3_5", replace(HYBRIDS["qwen3_5"], outer_type=None), **QWEN),
    "qwen3_vl": Seer("qwen3_vl", Recipe("qwen3", QWEN3_SHAPE), **QWEN3_VL),
    "qwen3_vl_moe": Seer(
        "qwen3_vl_moe",
        Recipe(
            "qwen3_moe",
            {**QWEN3_SHAPE, **experts(4, 4), "moe_intermediate_size": 64, "norm_topk_prob": True},
            has_random_routing=True,
        ),
        **QWEN3_VL,
    ),
    "gemma4": GEMMA4,
    "gemma4_e2b": replace(
        GEMMA4,
        text=FAMILIES["gemma4_e2b"],
        tower=GEMMA4.tower | heads(2, 1, 64) | {"standardize": False, "use_clipped_linears": True},
        text_settings=None,
    ),
    "minimax_m3": Seer(
        "minimax_m3_vl",
        Recipe("minimax_m3_vl_text", DENSE_MINIMAX),
        {
            "num_hidden_layers": 2,
            "hidden_size": 160,
            "intermediate_size": 88,
            "num_attention_heads": 2,
        },
        {
            "]<]start of image[>[": None,
            "]<]image[>[": "image_token_index",
            "]<]end of image[>[": None,
            "]<]video[>[": "video_token_index",
        },
        "]<]image[>[",
        minimax_processor,
        settings={"projector_hidden_size": 72},
    ),
}


def processor_of(name, template=None):
    """Its tokenizer has a token for each byte."""
    seer = SEERS[name]
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(list(seer.tokens))
    roles = ["boi_token", "image_token", "eoi_token", "audio_token", "boa_token", "eoa_token"]
    named = dict(zip(roles, seer.tokens, strict=False)) if seer.model_type == "gemma4" else {}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, extra_special_tokens=named
    )
    processor = seer.processor(tokenizer)
    processor.chat_template = template or TEMPLATE.replace("IMAGE", seer.placeholder)
    return processor


def tower_tensor(name, noise):
    if name.endswith(("input_min", "output_min")):
        return -1.5 - noise.abs()
    if name.endswith(("input_max", "output_max")):
        return 1.5 + noise.abs()
    if "pos" in name and "embed" in name:
        return noise / 2
    if name.endswith(("q_norm.weight", "k_norm.weight")):
        # Gemma's softmax has a scale of one.
        return (1 + noise / 4) / 2
    if noise.ndim == 1:
        return noise / 4 + (not name.endswith("bias"))
    return 1.5 * noise / noise[0].numel() ** 0.5


@torch.no_grad()
def write_seer(name, folder):
    seer = SEERS[name]
    text = random_model(replace(seer.text, settings=copy.deepcopy(seer.text.settings)))
    text_config = text.config.to_dict() | copy.deepcopy(seer.text_settings or {})
    if seer.model_type != "idefics3":
        del text_config["model_type"]
    ids = {key: FIRST_SPECIAL + place for place, key in enumerate(seer.tokens.values()) if key}
    config = transformers.AutoConfig.for_model(
        seer.model_type,
        text_config=text_config,
        vision_config=dict(seer.tower),
        tie_word_embeddings=text.config.tie_word_embeddings,
        **ids | (seer.settings or {}),
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    generator = torch.Generator().manual_seed(1)
    for key, tensor in model.state_dict().items():
        tensor.copy_(tower_tensor(key, torch.randn(tensor.shape, generator=generator)))
    body = getattr(model.model, "language_model", None) or model.model.text_model
    body.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    if name == "minimax_m3":
        for key, parameter in body.named_parameters():
            parameter -= 1 * key.endswith("norm.weight")
    model.to(torch.bfloat16).save_pretrained(folder)
    processor_of(name).save_pretrained(folder)
    return folder


@functools.cache
def minimax_rope():
    member = "transformers/models/minimax_m3_vl/modeling_minimax_m3_vl.py"
    tree = ast.parse(package_file(TRANSFORMERS_WITH_MENDED_MINIMAX, member).read_text())
    name = "MiniMaxM3VLVisionRotaryEmbedding"
    tree.body = [node for node in tree.body if getattr(node, "name", "") == name]
    names = dict(vars(transformers.models.minimax_m3_vl.modeling_minimax_m3_vl))
    exec(compile(tree, member, "exec"), names)
    return names[name]


def mend_minimax(tower):
    tower.rotary_emb = minimax_rope()(tower.config)
    forward = tower.forward

    def one_by_one(pixel_values, grid_thw, **_):
        images = zip(pixel_values.split(grid_thw.prod(1).tolist()), grid_thw.split(1), strict=True)
        outputs = [forward(*image) for image in images]
        states = torch.cat([output.last_hidden_state for output in outputs], dim=1)
        return type(outputs[0])(last_hidden_state=states)

    tower.forward = one_by_one


@dataclass
class Seen(Scored):
    # What the processor made of the chat.
    inputs: dict
    cached_tokens: int


class VisionReference(Reference):
    def __init__(self, folder, dtype=DTYPE):
        super().__init__(folder, dtype, kind=transformers.AutoModelForImageTextToText)
        for model in self.models.values():
            if model.config.model_type == "minimax_m3_vl":
                mend_minimax(model.model.vision_tower)

    def further_inputs(self, sequence):
        inputs = {k: v for k, v in sequence.inputs.items() if k not in UNUSED_INPUTS}
        if "mm_token_type_ids" in inputs:
            padding = (0, len(sequence.tokens) - 1 - sequence.prompt_length)
            inputs["mm_token_type_ids"] = torch.nn.functional.pad(
                inputs["mm_token_type_ids"], padding
            )
        return inputs


def serve(folder, *flags, blocks=400, step_tokens=STEP_TOKENS, env=None):
    return Server(
        *(folder, "--device", DEVICE, "--dtype", DTYPE, "--block-size", PAGE),
        *("--max-num-seqs", 8, "--max-num-batched-tokens", step_tokens),
        *("--num-gpu-blocks-override", blocks, *flags),
        env=env,
    )


def process(processor, messages):
    return processor.apply_chat_template(
        copy.deepcopy(messages),
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"padding": False},
    )


def see(server, processor, messages, new_tokens=6, scored_end=0, **fields):
    """Gives a Seen for each choice. `scored_end` tokens of the prompt get logprobs too."""
    inputs = process(processor, messages)
    prompt = inputs["input_ids"][0].tolist()
    reply = server.post(
        "/v1/chat/completions",
        messages=messages,
        max_tokens=new_tokens,
        ignore_eos=True,
        **{"temperature": 1, "seed": 1, **fields},
        # transformers would look for an image wherever one is drawn.
        logit_bias=dict.fromkeys(map(str, processor.tokenizer.added_tokens_decoder), -100),
        logprobs=True,
        top_logprobs=ALTERNATIVES,
        prompt_logprobs=ALTERNATIVES if scored_end else None,
        return_tokens_as_token_ids=True,
        return_token_ids=True,
    )
    assert reply["prompt_token_ids"] == prompt
    scores = [
        {int(token): entry["logprob"] for token, entry in row.items()}
        for row in (reply["prompt_logprobs"][-scored_end:] if scored_end else [])
    ]
    cached = (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    seen = []
    for choice in reply["choices"]:
        rows = [
            {token_id(each["token"]): each["logprob"] for each in [*row["top_logprobs"], row]}
            for row in choice["logprobs"]["content"]
        ]
        seen.append(Seen(prompt + choice["token_ids"], len(prompt), scores + rows, inputs, cached))
    return seen
