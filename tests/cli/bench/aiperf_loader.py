"""Prints, as JSON, the requests that aiperf's loader makes of a trace. It needs aiperf's Python."""

import json
import sys
import zlib

from aiperf.common import random_generator
from aiperf.config import BenchmarkConfig
from aiperf.config.resolution.plan import BenchmarkRun
from aiperf.dataset.generator.prompt import PromptGenerator
from aiperf.dataset.loader.weka_trace import WekaTraceLoader


class Words:
    """A tokenizer with one token for each word."""

    def encode(self, text, **_):
        return [zlib.crc32(word.encode()) for word in text.split()]

    def decode(self, tokens, **_):
        return " ".join(map(str, tokens))


def conversations_of(path):
    random_generator.init(0)
    config = BenchmarkConfig(
        models=["m"],
        endpoint={"urls": ["http://never-called.invalid"]},
        datasets=[{"name": "main", "type": "file", "path": path, "format": "weka_trace"}],
        phases=[{"name": "profiling", "type": "concurrency", "requests": 1}],
    )
    run = BenchmarkRun(benchmark_id="judge", cfg=config, artifact_dir=".")
    generator = PromptGenerator(prompts=None, prefix_prompts=None, tokenizer=Words())
    loader = WekaTraceLoader(filename=path, run=run, prompt_generator=generator)
    return loader.convert_to_conversations(loader.load_dataset())


def requests_of(conversations):
    last_outputs = {each.session_id: each.turns[-1].max_tokens for each in conversations}
    for conversation in conversations:
        children = {each.branch_id: each.child_conversation_ids for each in conversation.branches}
        length = 0
        for turn in conversation.turns:
            new = sum(len(message["content"].split()) for message in turn.raw_messages)
            length = new if turn.reset_context else length + new
            joined = [name for each in turn.prerequisites for name in children[each.branch_id]]
            yield {
                "in": length,
                "out": turn.max_tokens,
                "hit_blocks": turn.theoretical_prefix_cache_hit_blocks,
                "awaited_outputs": [last_outputs[name] for name in joined],
            }


if __name__ == "__main__":
    print(json.dumps(list(requests_of(conversations_of(sys.argv[1])))))
