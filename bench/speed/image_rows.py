"""Rows I1 and I2: Qwen3.5's vision tower, and the 27B with a picture in each request."""

import base64
import io
import itertools
import json
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from speed.case import Case, Timing
from speed.hybrid import FULL_SIZE
from speed.load_rows import scaled
from speed.processes import BenchError
from speed.results import MILLISECONDS, OURS, Target, Unit
from speed.rig import VLLM, Rig
from speed.seeing import Seeing, Tower
from speed.server import Server
from speed.shape import Shape
from speed.turn_rows import summed_seconds

ROUTE = "/v1/chat/completions"
SCREEN = (1920, 1080)
WARMUPS, TIMED = 2, 7
CLIENTS, REPLY = 32, 128
SMALL_TOWER = Tower(layers=1, hidden=64, intermediate=64, heads=1)

stamps = itertools.count()


def bodies(size: tuple[int, int], count: int, reply: int) -> list[str]:
    """No two have the same pixels, so that no cache helps. Each JPEG is as large as a photo."""
    from PIL import Image, ImageDraw

    grain = [Image.effect_noise((size[0] // 4, size[1] // 4), 24) for _ in range(3)]
    photo = Image.merge("RGB", grain).resize(size)
    requests = []
    for stamp in itertools.islice(stamps, count):
        image, file = photo.copy(), io.BytesIO()
        ImageDraw.Draw(image).text((8, 8), str(stamp))
        image.save(file, "JPEG", quality=85)
        url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
        parts = [{"type": "image_url", "image_url": {"url": url}}]
        messages = [
            {"role": "user", "content": [*parts, {"type": "text", "text": "What is this?"}]}
        ]
        sampling = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "ignore_eos": True}
        requests.append(json.dumps({"messages": messages, "max_tokens": reply, **sampling}))
    return requests


def seconds_of(server: Server, requests: list[str], clients: int, reply: int) -> float:
    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        replies = list(pool.map(partial(server.ask, ROUTE), requests))
        seconds = time.perf_counter() - start
    if any(json.loads(each)["usage"]["completion_tokens"] != reply for each in replies):
        raise BenchError(f"a reply did not have {reply} tokens")
    return seconds


def tower_case(model: Seeing, size: tuple[int, int], timed: int) -> Case:
    # What is left of the language model takes a few percent of the tower's time.
    shape = replace(model.shape, layers=1, intermediate=128, vocab=512, query_heads=1, kv_heads=1)

    def ours(rig: Rig) -> Timing:
        server = rig.our_server(replace(model, shape=shape))
        sums = []
        for body in bodies(size, WARMUPS + timed, 1):
            server.ask(ROUTE, body)
            sums.append(summed_seconds(server, "request_prefill_time")[0])
        times = [later - earlier for earlier, later in itertools.pairwise(sums[WARMUPS - 1 :])]
        note = "with the upload of the pixels, and one thin layer of a language model"
        return Timing(statistics.median(times), model.tower.costs(*size, shape.hidden), note=note)

    work = f"Vision tower, {size[0]:,} × {size[1]:,} pixels"
    return Case("I1", work, MILLISECONDS, [Target(0.6)], ours)


def served_case(
    work: str, unit: Unit, factor: float, model: Seeing, measure: Callable[[Server], float]
) -> Case:
    def on(engine: str, rig: Rig) -> float:
        return measure(rig.server(engine, model))

    peers: dict[str, Callable[[Rig], float]] = {VLLM: partial(on, VLLM)}
    return Case("I2", work, unit, [Target(factor, VLLM)], lambda rig: Timing(on(OURS, rig)), peers)


def cases(shape: Shape, scale: float) -> list[Case]:
    """Any shape but the default replaces the model's own, and gets a small tower."""
    model = Seeing(FULL_SIZE) if shape == Shape() else Seeing(shape, tower=SMALL_TOWER)
    timed, count = scaled(TIMED, scale), scaled(3 * CLIENTS, scale)

    def first_token(server: Server) -> float:
        times = [seconds_of(server, [body], 1, 1) for body in bodies(SCREEN, WARMUPS + timed, 1)]
        return statistics.median(times[WARMUPS:])

    def load(server: Server) -> float:
        seconds_of(server, bodies(SCREEN, scaled(CLIENTS // 4, scale), 2), CLIENTS, 2)
        return seconds_of(server, bodies(SCREEN, count, REPLY), CLIENTS, REPLY)

    crowd = f"{CLIENTS} clients, {count} requests of a JPEG of 1,920 × 1,080 and {REPLY} tokens out"
    return [
        *(tower_case(model, size, timed) for size in [(1024, 1024), (3000, 2000)]),
        served_case(
            "First token after a JPEG of 1,920 × 1,080", MILLISECONDS, 1.5, model, first_token
        ),
        served_case(crowd, Unit("requests/s", count, is_rate=True), 1.2, model, load),
    ]
