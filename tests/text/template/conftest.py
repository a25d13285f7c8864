import json
import subprocess

import pytest

from support.programs import program
from support.sanitizers import IS_SANITIZED

# As small as a thread's stack gets, so that a depth limit that is too lax crashes here. ASan
# makes each frame several times as large.
STACK_KIB = 8192 if IS_SANITIZED else 2048


class Probe:
    """A running template_probe. A chat is the keyword arguments of apply_chat_template."""

    def __init__(self, process, scratch):
        self.process = process
        self.scratch = scratch

    def folder(self, files):
        """A model folder. `files` maps names to text, bytes, or a value to be written as JSON."""
        folder = self.scratch.mktemp("model")
        for name, content in files.items():
            if not isinstance(content, str | bytes):
                content = json.dumps(content)
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    def run(self, folder, chats):
        """A result for each chat; or None if there is no template; or {"load_error": ...}."""
        job = {"folder": str(folder), "conversations": [_conversation(**chat) for chat in chats]}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"the probe ended with status {self.process.wait()}"
        return json.loads(answer)

    def render(self, template, conversation=({"role": "user", "content": "Hi"},), **options):
        """One of {"text"}, {"error", "field"} and {"load_error"}."""
        folder = self.folder({"chat_template.jinja": template})
        results = self.run(folder, [{"conversation": conversation, **options}])
        return results[0] if isinstance(results, list) else results


def _conversation(
    conversation, add_generation_prompt=False, continue_final_message=False, **variables
):
    return {
        "messages": conversation if isinstance(conversation, str) else json.dumps(conversation),
        "variables": json.dumps(variables) if variables else "",
        "add_generation_prompt": add_generation_prompt,
        "continue_final_message": continue_final_message,
    }


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    command = ["sh", "-c", f'ulimit -s {STACK_KIB} && exec "$0"', program("template_probe")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as process:
        yield Probe(process, tmp_path_factory)
        process.kill()


@pytest.fixture(scope="session")
def reference():
    """Makes transformers' tokenizer from a folder, which gets a minimal vocabulary."""
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    def load(folder):
        Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
        return PreTrainedTokenizerFast.from_pretrained(folder)

    return load
