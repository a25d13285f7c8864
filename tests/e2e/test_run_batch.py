"""`sailfin run-batch`: its format, its error records, and resuming."""

import hashlib
import json
import signal
import subprocess
import time

import pytest
from openai.types import BatchError, Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from support.checkpoints import edit_tensors
from support.programs import program
from support.reciter import write_reciter
from support.server import DEVICE, sailfin

PATIENCE = 60
TEXT = "The quick brown fox jumps over a lazy dog."
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
CHAT = "/v1/chat/completions"


def request(name, url=CHAT, **body):
    if url == CHAT:
        body = {"messages": [{"role": "user", "content": f"Café {name} 😀"}]} | body
    line = {"custom_id": name, "method": "POST", "url": url, "body": {"temperature": 0} | body}
    return json.dumps(line, ensure_ascii=False)


def requests(count, **body):
    return [request(f"r{number}", **body) for number in range(count)]


class Batch:
    def __init__(self, model, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.arguments = ["run-batch", "-i", self.input, "-o", self.output, "--model", model]
        self.arguments += ["--device", DEVICE, "--num-gpu-blocks-override", 256]

    def write(self, lines):
        self.input.write_text("".join(f"{line}\n" for line in lines))

    def command(self, *flags):
        return [str(word) for word in (program("sailfin"), *self.arguments, *flags)]

    def run(self, *flags, status=0):
        result = sailfin(*self.arguments, *flags)
        assert result.returncode == status, result.stderr
        return result.stderr

    def start_and_pause(self):
        """A run that has written some records, and is then held."""
        size = self.output.stat().st_size if self.output.exists() else 0
        process = subprocess.Popen(self.command("--max-num-seqs", 1), stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + PATIENCE
        while not self.output.exists() or self.output.stat().st_size <= size:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        return process

    def records(self):
        return [json.loads(line) for line in self.output.read_text().splitlines()]

    def assert_answers(self, count):
        names = sorted(each["custom_id"] for each in self.records() if each["error"] is None)
        assert names == sorted(f"r{number}" for number in range(count))
        assert len(self.records()) == count

    def assert_refused(self, cause, *flags):
        before = self.output.read_bytes(), self.input.read_bytes()
        assert cause in self.run(*flags, status=1)
        assert (self.output.read_bytes(), self.input.read_bytes()) == before


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("reciter"), TEMPLATE, TEXT)


@pytest.fixture
def batch(reciter, tmp_path):
    return Batch(reciter, tmp_path)


def test_records_have_openais_shape(batch):
    lines = [request("chat", model="m"), request("text", "/v1/completions", prompt="a", n=2)]
    batch.write(lines)
    batch.run("--served-model-name", "m")
    chat, text = sorted(batch.records(), key=lambda record: record["custom_id"])
    assert list(chat) == ["id", "custom_id", "response", "error"]
    assert list(chat["response"]) == ["status_code", "request_id", "body"]
    assert (chat["response"]["status_code"], chat["error"]) == (200, None)
    assert (
        ChatCompletion.model_validate(chat["response"]["body"]).choices[0].message.content == TEXT
    )
    assert len(Completion.model_validate(text["response"]["body"]).choices) == 2
    # Files that exist hold such ids.
    assert chat["id"] == "batch_req_" + hashlib.sha256(lines[0].encode()).hexdigest()[:16]


def test_responses_join_a_batch_that_has_begun(batch):
    lines = [request("chat")]
    batch.write(lines)
    batch.run()
    lines += [request("response", "/v1/responses", input="Hello")]
    lines += [request("stored", "/v1/responses", input="Hello", previous_response_id="resp_1")]
    batch.write(lines)
    before = batch.output.read_bytes()
    batch.run()
    after = batch.output.read_bytes()
    _, response, stored = sorted(batch.records(), key=lambda record: record["custom_id"])
    assert Response.model_validate(response["response"]["body"]).output_text == TEXT
    assert stored["error"]["param"] == "previous_response_id"
    batch.run()
    assert after.startswith(before) and batch.output.read_bytes() == after


def test_each_bad_line_gets_a_record(batch):
    bad = [
        ('{"custom_id": "torn", "url": ', None, "not valid JSON"),
        ("[]", None, "JSON object"),
        ("[]", None, "JSON object"),
        (request(None), None, "custom_id is required"),
        (request(7), None, "custom_id must be"),
        (request("good"), None, "line 2 has the custom_id 'good'"),
        (request("url", "/v1/moderations"), "url", "/v1/moderations"),
        (request("get").replace("POST", "GET"), "get", "POST"),
        (json.dumps({"custom_id": "bare", "url": CHAT}), "bare", "body is required"),
        (request("stream", stream=True), "stream", "cannot stream"),
        (request("long", "/v1/completions", prompt=[7] * 5000), "long", "context length"),
        (request("other", model="gpt-4o"), "other", "does not exist"),
    ]
    batch.write(["", request("good"), *(line for line, _, _ in bad)])
    assert f"{len(bad)} of them with an error" in batch.run()
    failed = {each["error"]["line"]: each for each in batch.records() if each["error"]}
    assert len(batch.records()) == len({each["id"] for each in batch.records()}) == len(bad) + 1
    for number, (_, name, cause) in enumerate(bad, start=3):
        assert failed[number]["custom_id"] == name
        assert cause in BatchError.model_validate(failed[number]["error"]).message
    assert [failed[number]["response"]["status_code"] for number in (13, 14)] == [400, 404]

    whole = batch.output.read_bytes()
    assert "Loaded" not in batch.run()
    assert batch.output.read_bytes() == whole


def test_a_run_resumes_after_each_signal(batch):
    count = 400
    batch.write(requests(count))
    kept = b""
    for number, status in [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]:
        process = batch.start_and_pause()
        try:
            assert "another run is writing" in batch.run(status=1)
        finally:
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
        assert process.wait(PATIENCE) == status
        assert batch.output.read_bytes().startswith(kept)
        kept = batch.output.read_bytes()
    batch.run()
    assert batch.output.read_bytes().startswith(kept)
    batch.assert_answers(count)


def test_a_last_record_may_be_cut_anywhere(batch):
    batch.write(requests(2))
    batch.run()
    first, last = batch.output.read_bytes().splitlines(keepends=True)
    for rest in [last[:3], last[:22], last[:-2], last[:-1], last[:50] + bytes(99), bytes(99)]:
        batch.output.write_bytes(first + rest)
        batch.run()
        assert batch.output.read_bytes().startswith(first)
        batch.assert_answers(2)


def test_a_full_disk_loses_nothing(batch):
    batch.write(requests(20))
    result = subprocess.run(["prlimit", "--fsize=3000", *batch.command()], capture_output=True)
    assert result.returncode == 1 and b"the same command goes on" in result.stderr
    kept = batch.output.read_bytes().rpartition(b"\n")[0]
    batch.run()
    assert kept and batch.output.read_bytes().startswith(kept)
    batch.assert_answers(20)


def test_a_failed_engine_leaves_no_record(batch):
    batch.write(requests(20, messages=[{"role": "user", "content": "long " * 600}]))
    log = batch.run("--watchdog-timeout", 0.001, "--no-enable-prefix-caching", status=1)
    assert "--watchdog-timeout" in log
    assert all(record["error"] is None for record in batch.records())
    batch.run()
    batch.assert_answers(20)


def test_a_fault_in_one_request_leaves_no_record(tmp_path):
    broken = write_reciter(tmp_path / "broken", TEMPLATE, TEXT)
    edit_tensors(
        broken / "model.safetensors", lambda tensors: tensors["lm_head.weight"].fill_(float("nan"))
    )
    batch = Batch(broken, tmp_path)
    batch.write(requests(2))
    assert "the engine failed on 2 of the requests" in batch.run(status=1)
    assert batch.records() == []


def test_an_input_may_be_saved_anew_and_grow(batch):
    batch.write(requests(2))
    batch.run()
    kept = batch.output.read_bytes()
    batch.input.write_bytes("\r\n \r\n".join(reversed(requests(4))).encode("utf-16"))
    batch.run()
    assert batch.output.read_bytes().startswith(kept)
    batch.assert_answers(4)


def test_a_file_of_something_else_is_left_alone(batch):
    batch.write(requests(2))
    batch.run()
    records = batch.output.read_bytes()
    batch.assert_refused("is from the model", "--served-model-name", "another")
    batch.output.write_bytes(records * 2)
    batch.assert_refused("line 3 of")

    batch.write(requests(2, max_tokens=1))
    for content in (records, records[:50], b"my notes", b"my notes\n", b'{"id":"x"}', bytes(9)):
        batch.output.write_bytes(content)
        batch.assert_refused(f"line 1 of {batch.output}")

    batch.output.unlink()
    batch.output.hardlink_to(batch.input)
    batch.assert_refused("is the input file")


def test_a_file_that_is_no_batch_is_refused(batch):
    batch.input.write_text(json.dumps([json.loads(request("r0"))], indent=2))
    assert "is no batch file" in batch.run(status=1)
    assert not batch.output.exists()


def test_the_output_may_be_a_pipe(batch):
    batch.write(requests(1))
    assert json.loads(sailfin(*batch.arguments, "-o", "/dev/stdout").stdout)["custom_id"] == "r0"


def test_a_dash_is_the_standard_output_and_input(batch, tmp_path):
    batch.write(requests(1))
    with batch.input.open() as source, batch.output.open("w") as target:
        command = batch.command("-i", "-", "-o", "-")
        subprocess.run(command, stdin=source, stdout=target, cwd=tmp_path, check=True)
    batch.assert_answers(1)
    assert not (tmp_path / "-").exists()


def test_closed_descriptors_do_not_put_the_log_in_the_results(batch):
    batch.write(requests(2))
    for closed in (">&- 2>&-", "<&- >&- 2>&-", "<&- 2>&-"):
        batch.output.unlink(missing_ok=True)
        subprocess.run(["sh", "-c", f'"$@" {closed}', "sh", *batch.command()], check=True)
        batch.assert_answers(2)
    command = ["sh", "-c", '"$@" >&-', "sh", *batch.command("-o", "-")]
    result = subprocess.run(command, capture_output=True, text=True, cwd=batch.input.parent)
    assert result.returncode == 1 and "the standard output is closed" in result.stderr


def test_a_lines_draws_follow_from_the_seed_and_its_id(batch):
    def texts(*flags):
        batch.run(*flags)
        bodies = {each["custom_id"]: each["response"]["body"] for each in batch.records()}
        return {name: [each["text"] for each in body["choices"]] for name, body in bodies.items()}

    body = {"prompt": ["a", "a"], "temperature": 1000, "ignore_eos": True}
    lines = [
        request(f"r{seed}{i}", "/v1/completions", **body, seed=seed)
        for seed in (None, -1)
        for i in range(3)
    ]
    batch.write(lines[:3])
    texts()
    batch.write(lines)
    resumed = texts()
    assert len({text for pair in resumed.values() for text in pair}) == 12

    batch.write(reversed(lines))
    for flags, is_same in [([], True), (["--deterministic"], True), (["--seed", 1], False)]:
        batch.output.unlink()
        again = texts(*flags)
        assert {again[name] == resumed[name] for name in resumed} == {is_same}


def test_ordinary_lines_are_served(batch):
    lines = [request("r0", max_tokens=32000), request("r1", temperature=1000, top_p=0)]
    batch.write([*lines, request("r2").replace(CHAT, f"{CHAT}/")])
    batch.run()
    batch.assert_answers(3)
    choices = [each["response"]["body"]["choices"][0] for each in batch.records()]
    assert {choice["message"]["content"] for choice in choices} == {TEXT}


def test_a_line_that_leaves_itself_no_token_gets_an_error_record(batch):
    batch.write([request("r0", guided_regex="ab", bad_words=["b"])])
    batch.run()
    (record,) = batch.records()
    assert (record["response"]["status_code"], record["error"]["param"]) == (400, "bad_words")
