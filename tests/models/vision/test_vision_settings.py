"""The flags and files that decide whether a model sees, and at what size."""

import json
import shutil

import pytest

from support.checkpoints import edit_config, edit_tensors, read_config
from support.pictures import picture, user
from support.server import sailfin
from support.vision import process, processor_of, see, serve

CHAT = "/v1/chat/completions"
SIZES = [(1, 1), (17, 900), (640, 480), (48, 80), (112, 56), (1999, 37), (333, 334), (1500, 1100)]


def refusal(server, messages):
    response = server.http.post(CHAT, json={"messages": messages})
    assert response.status_code == 400
    return response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3_5", {}),
        ("qwen3_5", {"size": {"shortest_edge": 50_000, "longest_edge": 60_000}}),
        ("gemma4", {}),
        ("minimax_m3", {}),
        ("idefics3", {}),
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"size": {"longest_edge": 50}}),
    ],
)
def test_images_of_any_shape_get_the_processors_tokens(seer, name, settings):
    processor = processor_of(name)
    images = processor.image_processor
    processor.image_processor = type(images).from_dict(images.to_dict() | settings)
    with serve(seer(name), "--mm-processor-kwargs", json.dumps(settings)) as server:
        for size in SIZES:
            messages = [user(picture(*size).resize((max(size[0], 4), max(size[1], 4))), "?")]
            tokens = server.post("/tokenize", messages=messages)["tokens"]
            assert tokens == process(processor, messages)["input_ids"][0].tolist(), size


def test_a_tower_can_be_left_out(seer, qwen, processor, tmp_path):
    bare = shutil.copytree(seer("qwen3_vl"), tmp_path / "model")
    (bare / "processor_config.json").unlink()
    (wanted,) = see(qwen, processor("qwen3_vl"), [user("Hello")], temperature=0)
    for folder, *flags in (
        [seer("qwen3_vl"), "--language-model-only"],
        [seer("qwen3_vl"), "--limit-mm-per-prompt.image", 0],
        [bare],
    ):
        with serve(folder, *flags) as server:
            assert (
                server.info()["ranks"][0]["weight_bytes"] < qwen.info()["ranks"][0]["weight_bytes"]
            )
            assert "by a model that is served with them" in refusal(server, [user(picture(9, 9))])
            (seen,) = see(server, processor("qwen3_vl"), [user("Hello")], temperature=0)
            assert seen.tokens == wanted.tokens
    assert "the model has no preprocessor_config.json" in server.log


def test_an_image_that_must_stay_whole_needs_the_rows_of_a_step(seer):
    with serve(seer("gemma4"), step_tokens=64) as server:
        assert "--max-num-batched-tokens must be at least 72" in refusal(
            server, [user(picture(99, 99))]
        )
        server.assert_still_serves()


def without_merger(folder):
    edit_tensors(folder / "model.safetensors", lambda all: all.pop("model.visual.merger.norm.bias"))


def with_tower(**changes):
    return lambda folder: edit_config(
        folder, {"vision_config": read_config(folder)["vision_config"] | changes}
    )


@pytest.mark.parametrize(
    ("change", "flags", "reason"),
    [
        (without_merger, [], "model.visual.merger.norm.bias; check"),
        (with_tower(hidden_act="relu"), [], "--language-model-only leaves the vision tower out"),
        (with_tower(patch_size=14), [], "patch_size is 16, but config.json calls for 14"),
        (with_tower(deepstack_visual_indexes=[3]), [], "it must rise, from 0 to at most 2"),
        (None, ["--mm-processor-kwargs", '{"max_pixel": 9}'], "has max_pixel, which"),
        (None, ["--limit-mm-per-prompt", "4"], "must be a JSON object such as"),
        (None, ["--allowed-media-domains", "https://a.test"], "name or address alone"),
        (None, ["--allowed-local-media-path", __file__], "which is no folder"),
    ],
)
def test_what_cannot_be_served_is_refused_before_loading(seer, tmp_path, change, flags, reason):
    folder = shutil.copytree(seer("qwen3_vl"), tmp_path / "model")
    if change:
        change(folder)
    result = sailfin("inspect", folder, "--device", "cpu", *flags)
    assert result.returncode != 0 and reason in result.stdout + result.stderr
