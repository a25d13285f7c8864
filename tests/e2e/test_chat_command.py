"""`sailfin chat`, in pipes and on a terminal."""

import json
import os
import re
import select
import subprocess
import termios
import time

import pytest

from support.programs import program
from support.reciter import write_reciter
from support.server import DEVICE, TINY, Server, sailfin

PATIENCE = 60
PROMPT = "\n> "
CTRL_C = "\x03"
CTRL_D = "\x04"
# To the message "show" it raises an error that lists what came before.
TEMPLATE = """{% if messages[-1].content == "show" %}{{ raise_exception(messages[:-1] | tojson) }}
{% endif %}{% for message in messages %}{{ message.content }}|{% endfor %}{# <think> #}"""
REASONING = "Let me see."
ANSWER = "Café \x1b]0;title\x07\x1b[2J\x9b1m\rdone"
SHOWN_ANSWER = "Café ␛]0;title␇␛[2J\ufffd1mdone"
REPLY = {"role": "assistant", "content": ANSWER, "reasoning": REASONING}


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder, TEMPLATE, f"<think>{REASONING}</think>{ANSWER}")
    limits = ["--device", DEVICE, "--num-gpu-blocks-override", 256]
    return [folder, *limits, "--reasoning-parser", "qwen3", "--temperature", 0]


def command(*arguments):
    return [str(word) for word in (program("sailfin"), "chat", *arguments)]


def piped(text, *arguments):
    result = subprocess.run(command(*arguments), input=text, capture_output=True, timeout=PATIENCE)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def history_in(text):
    """What the template was given, less the second name of the reasoning and unprintable text."""
    messages = json.JSONDecoder().raw_decode(text[text.index("[{") :].replace("\ufffd", "\x9b"))[0]
    return [{k: v for k, v in each.items() if k != "reasoning_content"} for each in messages]


def user(text):
    return {"role": "user", "content": text}


class Terminal:
    """A pseudo-terminal that controls the program, so that its keys send signals."""

    def __init__(self, *arguments, env=None):
        self.keys, screen = os.openpty()
        termios.tcsetwinsize(screen, (24, 400))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command(*arguments)],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            env=os.environ | {"NO_COLOR": "1", "TERM": "xterm"} | (env or {}),
        )
        os.close(screen)

    def __enter__(self):
        self.type("")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keys)

    def type(self, keys, until=PROMPT):
        """What appears from then on, up to a pattern."""
        os.write(self.keys, keys.encode())
        seen, deadline = b"", time.monotonic() + PATIENCE
        while not re.search(until, text := seen.decode(errors="replace").replace("\r\n", "\n")):
            assert select.select([self.keys], [], [], max(deadline - time.monotonic(), 0))[0], text
            seen += os.read(self.keys, 4096)
        return text

    def leave(self, keys):
        os.write(self.keys, keys.encode())
        return self.process.wait(PATIENCE)


def test_a_quick_answer_is_the_servers(model, client):
    system, question = "Answer in one word.", "What is the capital of France?"
    flags = ["--device", DEVICE, "--num-gpu-blocks-override", 64, "--max-tokens", 8]
    result = sailfin(
        "chat", model, *flags, "--temperature", 0, "--system-prompt", system, "-q", question
    )
    messages = [{"role": "system", "content": system}, user(question)]
    reply = client.chat.completions.create(
        model=model, messages=messages, temperature=0, max_tokens=8
    )
    assert (result.returncode, result.stdout) == (0, reply.choices[0].message.content + "\n")


def test_a_pipe_gets_the_answers_alone(reciter):
    status, output, log = piped("one\r\n\r\ntwo".encode("utf-16"), *reciter)
    assert (status, output) == (0, f"{SHOWN_ANSWER}\n" * 2)
    assert log.count(f"[Reasoning]\n{REASONING}\n") == 2


def test_a_dash_takes_all_the_input_as_one_question(reciter):
    assert piped(b"one\ntwo\n", *reciter, "--quick", "-")[:2] == (0, f"{SHOWN_ANSWER}\n")


def test_an_error_ends_a_piped_chat(reciter):
    status, output, log = piped(b"one\nshow\ntwo\n", *reciter)
    assert (status, output) == (1, f"{SHOWN_ANSWER}\n")
    assert history_in(log) == [user("one"), REPLY]


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--top-p", 7], "top_p"), (["-q", ""], "needs a question")]
)
def test_bad_flags_end_it_before_any_message(reciter, flags, cause):
    status, _, log = piped(b"", *reciter, *flags)
    assert status == 1 and cause in log


def test_a_conversation_on_a_terminal(reciter):
    system = {"role": "system", "content": "Be kind."}
    with Terminal(*reciter, "--system-prompt", system["content"]) as terminal:
        reply = terminal.type("one\n")
        assert reply == f"one\n[Reasoning]\n{REASONING}\n[Answer]\n{SHOWN_ANSWER}{PROMPT}"
        terminal.type("never sent", until="sent")
        assert "Ctrl-D" in terminal.type(CTRL_C)
        assert "/clear" in terminal.type("/what\n")
        terminal.type('"""\ntwo\n\nlines\n"""\n')
        history = [system, user("one"), REPLY, user("two\n\nlines"), REPLY]
        assert history_in(terminal.type("show\n")) == history
        terminal.type("/clear\n")
        assert history_in(terminal.type("show\n")) == [system]
        assert terminal.leave("/exit\n") == 0


def test_lines_are_edited_and_recalled_but_never_stored(reciter, tmp_path):
    left, up, start = "\x1b[D", "\x1b[A", "\x01"
    env = {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "LC_ALL": "C"}
    answered = rf"(?s)\[Answer\].*{PROMPT}"
    with Terminal(*reciter, env=env) as terminal:
        terminal.type(f"雪cé{left}af{start}\t\n", until=answered)
        terminal.type(f"{up}\x7f!\n", until=answered)
        history = [user("\t雪café"), REPLY, user("\t雪caf!"), REPLY]
        assert history_in(terminal.type("show\n")) == history
        assert terminal.leave(CTRL_D) == 0
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def running(model):
    flags = ["--api-key", "secret", "--served-model-name", "first", "second"]
    with Server(model, *TINY, *flags, "--enable-force-include-usage") as server:
        server.http.headers["Authorization"] = "Bearer secret"
        yield server


def test_a_running_server_answers_as_it_does_any_client(running):
    fields = {"messages": [user("Hi")], "temperature": 0, "max_tokens": 5}
    answer = running.post("/v1/chat/completions", **fields)["choices"][0]["message"]["content"]
    flags = ["--temperature", 0, "--max-tokens", 5, "-q", "Hi"]
    by_flag = sailfin("chat", "--url", running.url, "--api-key", "secret", *flags)
    by_variable = sailfin(
        "chat", "second", "--url", f"{running.url}/v1/", *flags, env={"VLLM_API_KEY": "secret"}
    )
    for result in (by_flag, by_variable):
        assert (result.returncode, result.stdout) == (0, answer + "\n"), result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--api-key", "wrong"], "wants a key"),
        (["--api-key", "a\nb"], "one line"),
        (["third"], "no model 'third'"),
        (["--top-p", 7], "error: top_p must be"),
        (["--max-model-len", 99], "--max-model-len does not go with --url"),
        (["--url", "nowhere"], "must start with http://"),
    ],
)
def test_a_mistake_about_a_running_server_is_named(running, flags, cause):
    status, _, log = piped(b"", "--url", running.url, "--api-key", "secret", *flags)
    assert status == 1 and cause in log


def test_ctrl_c_frees_a_running_server(running):
    with Terminal("--url", running.url, "--api-key", "secret", "--temperature", 0) as terminal:
        terminal.type("go\n", until=r"(?s)go\n.{8}")
        assert terminal.type(CTRL_C).endswith(f"[Stopped]{PROMPT}")
        running.wait_for(running=0)


def test_a_full_context_forgets_the_oldest_turns(reciter):
    with Terminal(*reciter, "--max-model-len", 200) as terminal:
        assert "forgotten" not in terminal.type("a" * 50 + "\n") + terminal.type("b" * 50 + "\n")
        assert "the oldest turn is forgotten" in terminal.type("c" * 50 + "\n")
        assert "shorten it by 102" in terminal.type("d" * 300 + "\n")
        history = [user("b" * 50), REPLY, user("c" * 50), REPLY]
        assert history_in(terminal.type("show\n")) == history
        assert "filled the context" in terminal.type("e" * 195 + "\n")
        assert SHOWN_ANSWER in terminal.type("f\n")


def test_ctrl_c_stops_a_reply_and_ctrl_d_leaves(model):
    # Random weights repeat one token for ever.
    with Terminal(model, *TINY, "--temperature", 0) as terminal:
        for _ in range(2):
            terminal.type("go\n", until=r"(?s)go\n.{8}")
            assert terminal.type(CTRL_C).endswith(f"[Stopped]{PROMPT}")
        assert terminal.leave(CTRL_D) == 0
