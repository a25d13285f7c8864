"""Each family against transformers and its processor, through all that cuts or shares a prompt."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.checkpoints import edit_tensors
from support.hybrid import RUN_AHEAD
from support.mtp import add_mtp
from support.pictures import picture, user
from support.server import DEVICE
from support.vision import PAGE, SEERS, VisionReference, see, serve

WIDE, TALL, OTHER = picture(333, 217), picture(95, 301, seed=1), picture(333, 217, seed=2)
QUESTION = "What sets these two pictures apart? Say it in a few words."
TWO_IMAGES = [user("Look: ", WIDE, " and ", TALL, QUESTION)]
TWO_RANKS = ["--tensor-parallel-size", 2, *(["--devices", "0,0"] if DEVICE == "cuda" else [])]


def at_once(server, processor, chats, **fields):
    with ThreadPoolExecutor(len(chats)) as pool:
        replies = pool.map(lambda chat: see(server, processor, chat, **fields), chats)
    return [seen for reply in replies for seen in reply]


@pytest.mark.parametrize("name", SEERS)
def test_two_images_of_odd_sizes(seer, reference, processor, name):
    with serve(seer(name), env=RUN_AHEAD) as server:
        seen = see(server, processor(name), TWO_IMAGES, new_tokens=12, scored_end=40, n=2)
        seen += see(server, processor(name), [user(QUESTION)], scored_end=20)
    reference(name).check(seen)


@pytest.mark.known_fault
@pytest.mark.parametrize("name", ["qwen3_vl", "qwen3_5", "gemma4"])
def test_only_the_same_image_shares_pages_and_features(seer, reference, processor, name):
    def ask(*pieces, **fields):
        (seen,) = see(server, processor(name), [user(*pieces)], **fields)
        info = server.info()
        return seen, (info["decoded_images"], info["encoded_image_tokens"])

    with serve(seer(name)) as server:
        first, work = ask(WIDE, QUESTION, scored_end=40)
        again, same_work = ask(WIDE, QUESTION)
        assert again.cached_tokens > first.prompt_length - 4 * PAGE and same_work == work
        moved, same_work = ask("Now here: ", WIDE, QUESTION)
        assert moved.cached_tokens == 0 and same_work == work
        other, more_work = ask(OTHER, QUESTION)
        assert other.tokens[: other.prompt_length] == first.tokens[: first.prompt_length]
        assert other.cached_tokens == 0 and more_work == (2 * work[0], 2 * work[1])
        salted, more_work = ask(WIDE, QUESTION, cache_salt="mine")
        assert salted.cached_tokens == 0 and more_work == (3 * work[0], 3 * work[1])
        # This hit ends within the image.
        parted, _ = ask(WIDE, "Is it?")
    reference(name).check([first, again, moved, other, salted, parted])


def test_a_page_that_ends_in_the_first_token_of_an_image_is_its_own(qwen, processor):
    text = "x" * (PAGE - len("[user]") - 2)
    first, other, again = (
        see(qwen, processor("qwen3_vl"), [user(text, image, "?")])[0]
        for image in (WIDE, OTHER, WIDE)
    )
    assert first.tokens[PAGE - 1] == first.tokens[PAGE] != first.tokens[PAGE - 2]
    assert other.cached_tokens == 0 < again.cached_tokens


@pytest.mark.parametrize(("name", "blocks"), [("qwen3_vl", 30), ("gemma4", 26)])
def test_preempted_requests_with_drafts(seer, reference, processor, name, blocks):
    chats = [[user(picture(300, 200 + 9 * i, i), "Go on. " * 3)] for i in range(6)]
    flags = ["--max-model-len", 256, "--speculative-config", '{"method": "ngram"}']
    with serve(seer(name), *flags, blocks=blocks, env=RUN_AHEAD) as server:
        seen = at_once(server, processor(name), chats, new_tokens=120, temperature=0)
        assert server.info()["preemptions"] > 0 and server.draft_counter("draft_tokens") > 0
        server.assert_still_serves()
    reference(name).check(seen)


def test_the_mtp_head_drafts_after_images(seer, processor, tmp_path):
    folder = add_mtp(shutil.copytree(seer("qwen3_5"), tmp_path / "model"))
    with serve(folder, env=RUN_AHEAD) as server:
        seen = see(server, processor("qwen3_5"), TWO_IMAGES, 60, scored_end=20, temperature=0)
        assert server.info()["speculative_method"] == "mtp"
        assert server.draft_counter("accepted_tokens") > 0
    VisionReference(folder).check(seen)


def test_a_tower_pauses_between_layers_while_others_decode(seer, reference, processor):
    with serve(seer("qwen3_vl"), "--max-step-ms", 0.001, env=RUN_AHEAD) as server:
        fields = {"prompt": [5], "max_tokens": 500, "n": 4, "ignore_eos": True, "stream": True}
        chats = [TWO_IMAGES, [user(OTHER, QUESTION)]]
        with server.http.stream("POST", "/v1/completions", json=fields) as others:
            lines = others.iter_lines()
            next(lines)
            seen = at_once(server, processor("qwen3_vl"), chats, scored_end=20)
    reference("qwen3_vl").check(seen)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qwen3_vl", ["--enable-tbo"]),
        ("gemma4", ["--enable-tbo"]),
        ("qwen3_vl_moe", ["--enable-dp-attention", "--enable-expert-parallel", "--enable-tbo"]),
    ],
)
def test_several_ranks(seer, reference, processor, name, flags):
    env = RUN_AHEAD | {"ATOM_TBO_PREFILL_MIN_TOKENS": "8"}
    with serve(seer(name), *TWO_RANKS, *flags, env=env) as server:
        chats = [TWO_IMAGES, [user(OTHER, QUESTION)]]
        seen = at_once(server, processor(name), chats, scored_end=40)
        assert server.info()["tbo_split_steps"] > 0
    reference(name).check(seen)


def test_experts_may_be_transposed_as_they_were_released(seer, reference, processor, tmp_path):
    def transpose(tensors):
        for key in [key for key in tensors if ".experts." in key]:
            rows = 128 if key.endswith("gate_up_proj") else 136
            if tensors[key].shape[1] == rows:
                tensors[key] = tensors[key].transpose(1, 2).contiguous()
            assert tensors[key].shape[2] == rows

    folder = shutil.copytree(seer("qwen3_vl_moe"), tmp_path / "model")
    edit_tensors(folder / "model.safetensors", transpose)
    with serve(folder) as server:
        seen = see(server, processor("qwen3_vl_moe"), TWO_IMAGES, scored_end=20)
    reference("qwen3_vl_moe").check(seen)
