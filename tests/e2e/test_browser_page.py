"""The page at `/`, in the system's Chromium. Its model writes markup, which must stay text."""

import json
import re
import select
import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright

from support.pictures import base64_of, file_of, picture
from support.reciter import write_reciter
from support.server import DEVICE, Server
from support.templates import real_template
from support.vision import serve, write_seer

MARKUP = '<script>document.title = "run"</script><img src=leak onerror="alert(1)"> &amp; 雪🦀'
REASONING = "<b>Hm</b>, tags."
NAME = '<i>m</i> {"} 1'
KEY = "open sesame"
CHAT = "**/v1/chat/completions"
PHONE = {"width": 360, "height": 640}
# What the counters of a made-up server gain in a second.
PACES = {
    "generation_tokens_total": 250,
    "prompt_tokens_total": 12000,
    "prompt_tokens_cached_total": 3000,
    "time_to_first_token_seconds_sum": 6,
    "time_to_first_token_seconds_count": 4,
    "inter_token_latency_seconds_sum": 5,
    "inter_token_latency_seconds_count": 250,
    "spec_decode_num_steps_total": 100,
    "spec_decode_num_draft_tokens_total": 200,
    "spec_decode_num_accepted_tokens_total": 150,
}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    text = f"<think>{REASONING}</think>{MARKUP}"
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder, real_template("Qwen3"), text, ["<think>", "</think>"])
    # An endless reply must outlast its test.
    context = ["--hf-overrides", '{"max_position_embeddings": 65536}', "--max-model-len", 65536]
    pool = ["--block-size", 16, "--num-gpu-blocks-override", 4096]
    return [folder, "--device", DEVICE, "--served-model-name", NAME, *context, *pool]


@pytest.fixture(scope="module")
def reciter(flags):
    with Server(*flags) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is missing: run scripts/install_packages.sh test"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


def send(page, text):
    """Returns the request's body."""
    page.get_by_label("Message").fill(text)
    with page.expect_request(CHAT) as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def last_reply(page):
    reply = page.get_by_role("article", name="The model").last
    expect(reply).to_have_attribute("aria-busy", "false")
    return reply


def expect_an_answer(page):
    send(page, "Hello")
    assert last_reply(page).locator(".text").text_content() == MARKUP


def reading(page, name):
    return page.locator("figure", has_text=name).locator(".value")


def test_images_are_pasted_dropped_and_chosen(page, tmp_path):
    hand_over = """([kind, data]) => {
        const files = new DataTransfer();
        const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
        files.items.add(new File([bytes], "image.png", { type: "image/png" }));
        const event = kind === "paste"
          ? new ClipboardEvent(kind, { clipboardData: files, bubbles: true })
          : new DragEvent(kind, { dataTransfer: files, bubbles: true });
        document.getElementById("message").dispatchEvent(event);
    }"""
    images = [picture(40, 30, seed) for seed in range(3)]
    chosen = {"name": "a.png", "mimeType": "image/png", "buffer": file_of(images[2])}
    waiting = page.get_by_role("button", name="Remove this image")
    with serve(write_seer("qwen3_vl", tmp_path)) as server:
        page.goto(server.url)
        for count, event in enumerate(
            [("paste", b"broken"), ("paste", images[0]), ("drop", images[1])]
        ):
            page.evaluate(hand_over, [event[0], base64_of(event[1])])
            expect(waiting).to_have_count(count + 1)
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Add image").click()
        chooser.value.set_files(chosen)
        expect(waiting).to_have_count(4)
        send(page, "Well?")
        expect(last_reply(page).locator(".error")).to_contain_text("image 1 cannot be used")

        waiting.first.click()
        *parts, text = send(page, "Well?")["messages"][0]["content"]
        sent = [part["image_url"]["url"].partition(",")[2] for part in parts]
        assert sent == list(map(base64_of, images)) and text["text"] == "Well?"
        expect(last_reply(page).locator(".error")).to_be_empty()
        expect(page.get_by_role("article", name="You").last.get_by_role("img")).to_have_count(3)
        assert waiting.count() == 0 and server.info()["decoded_images"] == 3


def test_markup_stays_text_and_the_page_calls_its_own_server_alone(page, reciter):
    urls, complaints = set(), []
    page.on("request", lambda request: urls.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(reciter.url)
    send(page, MARKUP)
    reply = last_reply(page)

    assert page.locator("article .text").all_text_contents() == [MARKUP, MARKUP]
    assert reply.locator("details .reasoning").inner_text() == REASONING
    expect(reply.locator(".note")).to_have_text(re.compile(r"^\d+ tokens · first after \d"))
    expect(page.get_by_role("banner")).to_contain_text(f"{NAME} · 65,536 tokens")
    assert page.locator("article p *, #model *").count() == 0
    assert page.title() == f"{NAME} · Sailfin"
    routes = ["", "metrics", "v1/models", "v1/chat/completions"]
    assert urls == {f"{reciter.url}/{route}" for route in routes}
    assert complaints == []


def test_the_policy_forbids_other_origins_and_markup(page, reciter):
    page.goto(reciter.url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        refused = page.evaluate(
            """async (url) => {
              const refused = new Set();
              const all = new Promise((done) => {
                setTimeout(done, 10000);
                document.addEventListener("securitypolicyviolation", (event) => {
                  if (refused.add(event.effectiveDirective).size === 3) done();
                });
              });
              fetch(url).catch(() => {});
              new Image().src = url;
              try { document.body.innerHTML = "<b></b>"; } catch {}
              await all;
              return [...refused].sort();
            }""",
            f"http://127.0.0.1:{listener.getsockname()[1]}/",
        )
        assert refused == ["connect-src", "img-src", "require-trusted-types-for"]
        assert select.select([listener], [], [], 0)[0] == []


def test_the_keyboard_reaches_the_settings_and_they_reach_the_server(page, reciter):
    page.goto(reciter.url)
    expect(page.get_by_label("Message")).to_be_focused()
    for key in ["a", "Shift+Enter", "b", "Tab", "Enter", "Tab", "Tab", "Tab"]:
        page.keyboard.press(key)
    for value in ["Be brief.", "0", "9"]:
        page.keyboard.press("Tab")
        page.keyboard.type(value)
    with page.expect_request(CHAT) as sent:
        page.keyboard.press("Enter")
    body = sent.value.post_data_json
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a\nb"}]
    assert (body["messages"], body["temperature"], body["max_tokens"]) == (opening, 0, 9)
    expect(last_reply(page).locator(".note")).to_have_text(re.compile("^9 tokens.*cut off"))


def test_a_refused_turn_is_shown_and_stays_out_of_the_history(page, reciter):
    page.goto(reciter.url)
    expect_an_answer(page)
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("Max tokens").fill("1e30")
    send(page, "Too much")
    expect(last_reply(page).get_by_role("alert")).to_contain_text("max_tokens must be")
    expect(page.get_by_label("Message")).to_have_value("Too much")

    page.get_by_label("Max tokens").clear()
    body = send(page, "Again")
    assert [turn["content"] for turn in body["messages"]] == ["Hello", MARKUP, "Again"]
    assert body.keys() == {"messages", "stream", "stream_options"}
    page.get_by_role("button", name="New chat").click()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    assert send(page, "Anew")["messages"] == [{"role": "user", "content": "Anew"}]
    assert page.get_by_role("article").count() == 2


def test_faults_of_a_stream_or_a_proxy_are_shown(page, reciter):
    page.goto(reciter.url)
    start = f"data: {json.dumps({'choices': [{'delta': {'content': 'So'}}]})}\n\n"
    fault = f"data: {json.dumps({'error': {'message': '<b>NaN</b>'}})}\n\ndata: [DONE]\n\n"
    for status, body, text, message in [
        (200, start + fault, "So", "<b>NaN</b>"),
        (200, start, "So", "the reply broke off"),
        (502, "<h1>Bad gateway</h1>", "", "HTTP 502"),
    ]:
        answer = {"status": status, "body": body}
        page.route(CHAT, lambda route, _, answer=answer: route.fulfill(**answer), times=1)
        send(page, "Hello")
        reply = last_reply(page)
        expect(reply.get_by_role("alert")).to_contain_text(message)
        assert reply.locator(".text").text_content() == text
    expect_an_answer(page)


def test_a_reply_streams_shows_in_the_charts_and_can_be_stopped(page, reciter):
    def make_endless(route):
        route.continue_(post_data=route.request.post_data_json | {"ignore_eos": True})

    page.goto(reciter.url)
    expect(reading(page, "Generated")).to_have_text("0")
    page.route(CHAT, make_endless, times=2)
    send(page, "Go on")
    expect(page.locator(".model[aria-busy=true] .text")).to_contain_text(MARKUP)
    for name in ["Generated", "Prompts", "First token", "Between tokens", "KV cache"]:
        expect(reading(page, name)).to_have_text(re.compile("[1-9]"))
    expect(reading(page, "Running")).to_have_text("1")
    expect(reading(page, "Waiting")).to_have_text("0")
    page.get_by_role("button", name="Stop").click()
    expect(last_reply(page).locator(".note")).to_have_text("Stopped")
    reciter.wait_for(running=0)

    assert send(page, "More")["messages"][1]["content"].startswith(MARKUP)
    expect(page.locator(".model[aria-busy=true] .text")).to_contain_text(MARKUP)
    page.keyboard.press("Escape")
    expect(last_reply(page).locator(".note")).to_have_text("Stopped")
    reciter.wait_for(running=0)


def test_the_charts_do_their_sums_and_survive_a_restart(page, reciter):
    metrics = {}

    def serve(route):
        if not metrics:
            return route.abort()
        lines = (f'vllm:{name}{{model_name="}} 7"}} {value}\n' for name, value in metrics.items())
        route.fulfill(body="".join(lines))

    def readings_at(second):
        for name, pace in PACES.items():
            metrics[name] = pace * second
        metrics.update(num_requests_running=second, num_requests_waiting=1234)
        metrics.update(kv_cache_usage_perc=0.125)
        page.clock.run_for(1000)
        expect(reading(page, "Running")).to_have_text(str(second))
        return page.locator(".reading").all_inner_texts()

    page.clock.install(time=0)
    page.clock.pause_at(1)
    page.route("**/metrics", serve)
    page.goto(reciter.url)
    expect(page.get_by_role("status")).to_have_text("No connection")
    readings_at(100)
    expect(page.get_by_role("status")).to_have_text("Connected")
    rates = ["250 tokens/s", "12K tokens/s", "1.5 s", "20 ms"]
    others = ["101 requests", "1,234 requests", "12.5 %", "25 %", "2.5 tokens", "75 %"]
    assert readings_at(101) == [*rates, *others]
    assert [text.strip() for text in readings_at(2)[:4]] == ["–"] * 4
    assert readings_at(3)[:4] == rates
    # Two points, each alone between gaps, at half of a scale that ends at 500.
    line = page.locator("figure", has_text="Generated").locator(".line").get_attribute("d")
    assert re.findall(r"M[\d.]+,([\d.]+)h0", line) == ["50.0", "50.0"]


@pytest.mark.parametrize("prefix", ["/llm/a", "/llm/a/"])
def test_it_works_behind_a_path_prefix(page, reciter, prefix):
    def proxy(route):
        path = route.request.url.removeprefix(reciter.url)
        if not path.startswith("/llm/a"):
            return route.fulfill(status=404)
        route.continue_(url=reciter.url + (path.removeprefix("/llm/a") or "/"))

    page.route("**/*", proxy)
    page.goto(reciter.url + prefix)
    expect(page.get_by_role("status")).to_have_text("Connected")
    expect_an_answer(page)


def test_it_asks_for_a_key_only_where_one_is_needed(page, reciter, flags):
    field = page.get_by_label("API key")
    page.goto(reciter.url)
    expect(page.get_by_role("banner")).to_contain_text(NAME)
    expect(field).to_be_hidden()
    with Server(*flags, "--api-key", KEY) as guarded:
        page.goto(guarded.url)
        expect(field).to_be_focused()
        field.fill("wrong")
        field.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The server refused that key.")
        field.fill(KEY)
        field.press("Enter")
        expect(field).to_be_hidden()
        expect_an_answer(page)
        assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie") == "0"


def test_it_fits_a_phone_and_follows_the_colour_scheme(page, reciter):
    page.set_viewport_size(PHONE)
    page.goto(reciter.url)
    page.get_by_role("button", name="Settings").click()
    send(page, "x" * 500)
    last_reply(page)
    for box in ["html", "#turns"]:
        assert page.locator(box).evaluate("box => box.scrollWidth - box.clientWidth") == 0
    expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
    colours = set()
    for scheme in ["light", "dark"]:
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_browser_cannot_use_the_server_under_a_strangers_name(browser, reciter):
    rules = "--host-resolver-rules=MAP page.example 127.0.0.1"
    fooled = browser.browser_type.launch(executable_path=shutil.which("chromium"), args=[rules])
    script = "async () => (await fetch('/flush_cache', {method: 'POST'})).status"
    page = fooled.new_page()
    for host, status in [("127.0.0.1", 200), ("page.example", 403)]:
        page.goto(reciter.url.replace("127.0.0.1", host))
        assert page.evaluate(script) == status
    fooled.close()
