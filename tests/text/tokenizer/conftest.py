import json
import subprocess
from pathlib import Path

import pytest

from support.judges import python_with
from support.programs import program
from text.tokenizer.hard_texts import revisions


class Probe:
    """Sailfin's tokenizer for one folder. tokenizer_probe.cpp lists the requests."""

    def __init__(self, folder):
        self.command = [program("tokenizer_probe"), folder]

    def ask(self, requests, timeout=None):
        done = self._run(requests, timeout)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    def error(self, requests=()):
        done = self._run(requests, None)
        assert done.returncode == 1, done
        return done.stderr

    def assert_encodes_like(self, reference, texts, special=False):
        ours = self.ask({"encode": text, "special": special} for text in texts)
        for text, ids in zip(texts, ours, strict=True):
            assert ids == reference.encode(text, add_special_tokens=special).ids, ascii(text)
        self.assert_cache_changes_nothing(revisions(texts))

    def encode_with_cache(self, texts, chunk_bytes=8):
        """The ids of each text in turn, and the bytes of each that were found in the cache."""
        answers = self.ask({"encode": text, "chunk_bytes": chunk_bytes} for text in texts)
        return [ids for ids, _ in answers], [found for _, found in answers]

    def assert_cache_changes_nothing(self, texts):
        """In the smallest chunks, so that most seams that are allowed get cut."""
        fresh = self.ask({"encode": text, "special": True} for text in texts)
        remembered, found = self.encode_with_cache(texts)
        for text, ours, wanted in zip(texts, remembered, fresh, strict=True):
            assert ours == wanted, ascii(text)
        return found

    def assert_decodes_like(self, reference, sequences):
        cases = [(ids, skip) for ids in sequences for skip in (False, True)]
        ours = self.ask({"decode": ids, "skip": skip} for ids, skip in cases)
        for (ids, skip), text in zip(cases, ours, strict=True):
            assert text == reference.decode(ids, skip_special_tokens=skip), (ids, skip)

    def assert_reads_format_2(self, source, texts):
        """Has tokenizers 1 save the file `source` in the folder, and holds the two together."""
        script = Path(__file__).with_name("version_1.py")
        target = self.command[1] / "tokenizer.json"
        command = [python_with("tokenizers==1.0.1"), "-I", script, source, target]
        answers = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))
        assert json.loads(target.read_text())["version"] == "2.0"
        requests = []
        for text, framed in zip(texts, answers[1::4], strict=True):
            requests += [{"encode": text, "special": flag} for flag in (False, True)]
            requests += [{"decode": framed, "skip": flag} for flag in (False, True)]
        for request, ours, theirs in zip(requests, self.ask(requests), answers, strict=True):
            assert ours == theirs, ascii(request)
        self.assert_cache_changes_nothing(revisions(texts))

    def _run(self, requests, timeout):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        return subprocess.run(
            self.command, input=lines, capture_output=True, encoding="utf-8", timeout=timeout
        )


@pytest.fixture(scope="session")
def open_probe():
    return Probe
