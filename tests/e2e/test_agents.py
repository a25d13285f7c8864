"""Agents finish a task with a tool, when set up as docs/agents.md says. The model recites."""

import json
import os
import subprocess
import zipfile

import httpx
import pytest

from support.judges import on_request, python_with
from support.namespaces import loopback_only
from support.packages import package_file, package_wheel
from support.pages import PAGES, blocks_of
from support.reciter import write_reciter
from support.server import DEVICE, REQUEST_TIMEOUT, Server
from support.templates import real_template

SDKS = ("openai-agents==0.30.0", "pydantic-ai-slim[openai]==2.85.0")
CODEX = "openai-codex-cli-bin==0.173.0"
CLAUDE_CODE = "claude-agent-sdk==0.2.205"
KEY = "made-up"
ANSWER = "Yes, bring one."
PAGE_URL = "http://127.0.0.1:8000"
PAGE_SIZE = 16


def example_with(piece):
    blocks = [block for page in PAGES for block in blocks_of(page)]
    (text,) = (each.text for each in blocks if each.page == "docs/agents.md" and piece in each.text)
    return text


def server_arguments(folder, name, arguments, context):
    """Of a model that reasons, makes this call, and answers once it has the result."""
    call = json.dumps({"name": name, "arguments": arguments})
    text = f"<think>\nI must look.\n</think>\n\n<tool_call>\n{call}\n</tool_call>"
    template = real_template("Qwen3")
    write_reciter(folder, template, text, ["<think>", "</think>"], ANSWER, context)
    cache = ["--block-size", PAGE_SIZE, "--num-gpu-blocks-override", 2 * context // PAGE_SIZE]
    return [folder, "--device", DEVICE, *cache, "--served-model-name", "local", "--api-key", KEY]


# What follows each example, to print its result of the tool and the usage of each turn.
REPORTS = {
    "from agents import": """
results = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
usages = [response.usage for response in result.raw_responses]
turns = [(usage.input_tokens, usage.input_tokens_details.cached_tokens) for usage in usages]
""",
    "from pydantic_ai import": """
parts = [part for message in result.all_messages() for part in message.parts]
results = [part.content for part in parts if part.part_kind == "tool-return"]
usages = [message.usage for message in result.all_messages() if message.kind == "response"]
assert result.response.provider_response_id.startswith("resp_")
turns = [(usage.input_tokens, usage.cache_read_tokens) for usage in usages]
""",
}
# What makes each example stream.
STREAMS = {
    "from agents import": (
        'result = Runner.run_sync(agent, "Do I need a coat in Bergen?")',
        """
import asyncio
async def stream():
    result = Runner.run_streamed(agent, "Do I need a coat in Bergen?")
    async for _ in result.stream_events(): pass
    return result
result = asyncio.run(stream())
""",
    ),
    "from pydantic_ai import": (
        'result = agent.run_sync("Do I need a coat in Bergen?")',
        """
async def drain(context, events):
    async for _ in events: pass
result = agent.run_sync("Do I need a coat in Bergen?", event_stream_handler=drain)
""",
    ),
}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("sdk", REPORTS)
def test_an_sdk_calls_its_tool_and_hits_the_cache(sdk, streams, tmp_path):
    script = example_with(sdk)
    if streams:
        assert STREAMS[sdk][0] in script
        script = script.replace(*STREAMS[sdk])
    script += REPORTS[sdk] + "import json; print(json.dumps([results, turns]))"
    python = python_with(*SDKS)
    with Server(*server_arguments(tmp_path, "weather", {"town": "Bergen"}, 4096)) as server:
        variables = example_with("OPENAI_BASE_URL").replace(PAGE_URL, server.url)
        env = dict(line.split("=") for line in variables.replace("unused", KEY).split())
        env |= {"HOME": str(tmp_path), "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        run = subprocess.run([python, "-c", script], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    *_, answer, report = run.stdout.splitlines()
    results, ((first_prompt, first_cached), (_, second_cached)) = json.loads(report)
    assert (answer, results, first_cached) == (ANSWER, ["Rain in Bergen"], 0)
    assert second_cached > first_prompt - PAGE_SIZE


class ServerWithin(Server):
    def __init__(self, namespace, *arguments):
        super().__init__(*arguments)
        self._namespace = namespace
        self.command = [*namespace.prefix, *self.command]

    def _transport(self):
        return super()._transport(uds=self._namespace.expose(httpx.URL(self.url).port))


@pytest.fixture(scope="module")
def codex():
    wheel = package_wheel(CODEX)
    folder = wheel.parent.with_name("unpacked")
    if not (folder / "done").exists():
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                os.chmod(archive.extract(member, folder), 0o755)
        (folder / "done").touch()
    return folder / "codex_cli_bin" / "bin" / "codex"


def run_codex(codex, folder, arguments):
    """Its events, and the server's log. It has nothing of ours but the settings, and no network."""
    home, work = folder / "home", folder / "work"
    (home / ".codex").mkdir(parents=True)
    work.mkdir()
    with loopback_only() as namespace, ServerWithin(namespace, *arguments) as server:
        settings = example_with("model_provider =").replace(PAGE_URL, server.url)
        (home / ".codex" / "config.toml").write_text(settings)
        command = [*namespace.prefix, "env", "-i", f"--chdir={work}", f"HOME={home}"]
        command += [f"SAILFIN_KEY={KEY}", codex, "exec", "--json", "--skip-git-repo-check", "Go."]
        run = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=REQUEST_TIMEOUT
        )
        print(run.stdout, run.stderr)
        return [json.loads(line) for line in run.stdout.splitlines()], server.log


@on_request
def test_codex_runs_a_command_and_hits_the_cache(codex, tmp_path):
    call = {"cmd": "echo fin$((6*7))"}
    arguments = server_arguments(tmp_path / "model", "exec_command", call, 1 << 17)
    events, log = run_codex(codex, tmp_path, arguments)
    items = {
        each["item"]["type"]: each["item"] for each in events if each["type"] == "item.completed"
    }
    assert "fin42" in items["command_execution"]["aggregated_output"]
    assert items["agent_message"]["text"] == ANSWER
    assert events[-1]["type"] == "turn.completed"
    # Of both requests together, the second of which repeats the first.
    usage = events[-1]["usage"]
    assert usage["cached_input_tokens"] > 0.49 * usage["input_tokens"]
    assert log.count('"web_search"') == 1


@on_request
def test_codex_is_told_that_the_context_is_too_small(codex, tmp_path):
    events, _ = run_codex(codex, tmp_path, server_arguments(tmp_path / "model", "none", {}, 4096))
    assert events[-1]["type"] == "turn.failed"
    assert "context window" in events[-1]["error"]["message"]


@pytest.mark.parametrize("streams", [False, True])
def test_the_anthropic_sdk_calls_its_tool_and_hits_the_cache(streams, tmp_path, capsys):
    script = example_with("import anthropic").replace("unused", KEY)
    if streams:
        script = script.replace("[question]", "[question], stream=True")
        script = script.replace("list(runner)", "[each.get_final_message() for each in runner]")
    names = {}
    with Server(*server_arguments(tmp_path, "weather", {"town": "Bergen"}, 4096)) as server:
        exec(script.replace(PAGE_URL, server.url), names)
        names["client"].close()
    first, second = names["replies"]
    assert [block.type for block in first.content] == ["thinking", "tool_use"]
    assert first.content[-1].input == {"town": "Bergen"}
    # The model says this only after a tool's result.
    assert capsys.readouterr().out.splitlines()[-1] == ANSWER
    assert first.usage.cache_read_input_tokens == 0
    assert second.usage.cache_read_input_tokens >= first.usage.cache_creation_input_tokens > 0


def run_claude_code(folder, arguments):
    """Its events. It has nothing of ours but the settings, and no network."""
    claude = package_file(CLAUDE_CODE, "claude_agent_sdk/_bundled/claude")
    claude.chmod(0o755)
    home, work = folder / "home", folder / "work"
    (home / ".claude").mkdir(parents=True)
    work.mkdir()
    (work / "forecast.txt").write_text("Rain in Bergen")
    with loopback_only() as namespace, ServerWithin(namespace, *arguments) as server:
        settings = example_with("ANTHROPIC_BASE_URL").replace(PAGE_URL, server.url)
        # The reciter has a token for each byte.
        settings = settings.replace("unused", KEY).replace("40960", str(1 << 17))
        (home / ".claude" / "settings.json").write_text(settings)
        command = [*namespace.prefix, "env", "-i", f"--chdir={work}", f"HOME={home}", claude]
        command += ["--print", "--verbose", "--output-format=stream-json", "Go."]
        run = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=REQUEST_TIMEOUT
        )
        print(run.stdout, run.stderr)
        return [json.loads(line) for line in run.stdout.splitlines()]


@on_request
def test_claude_code_reads_a_file_and_hits_the_cache(tmp_path):
    arguments = server_arguments(tmp_path / "model", "Read", {"file_path": "forecast.txt"}, 1 << 17)
    *events, end = run_claude_code(tmp_path, arguments)
    (result,) = (each["message"]["content"][0] for each in events if each["type"] == "user")
    assert "Rain in Bergen" in result["content"]
    assert (end["is_error"], end["result"]) == (False, ANSWER)
    assert end["modelUsage"]["local"]["contextWindow"] == 1 << 17
    first, *_, last = (each["message"]["usage"] for each in events if each["type"] == "assistant")
    assert first["cache_read_input_tokens"] == 0
    assert last["cache_read_input_tokens"] >= first["cache_creation_input_tokens"] > 0


@on_request
def test_claude_code_is_told_that_the_context_is_too_small(tmp_path):
    *_, end = run_claude_code(tmp_path, server_arguments(tmp_path / "model", "none", {}, 4096))
    assert end["is_error"] and end["result"].startswith("Prompt is too long")
