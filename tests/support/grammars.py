"""Constraints without a model. tests/text/grammar/grammar_probe.cpp lists the requests."""

import json
import subprocess

from support.programs import program


class Probe:
    def __init__(self, *tokenizer_folder):
        command = [program("grammar_probe"), *tokenizer_folder]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.communicate()

    def ask(self, kind, source, **fields):
        if kind in ("schema", "tag"):
            source = json.dumps({"format": source} if kind == "tag" else source)
        request = json.dumps({"kind": kind, "text": source, **fields})
        self.process.stdin.write(request.encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def assert_sorts(self, kind, source, admitted, banned=(), **fields):
        texts = [*admitted, *banned]
        answer = self.ask(kind, source, check=texts, **fields)
        assert "admits" in answer, answer
        assert [t for t, ok in zip(texts, answer["admits"], strict=True) if ok] == list(admitted)

    def error(self, kind, source):
        return self.ask(kind, source)["error"]
