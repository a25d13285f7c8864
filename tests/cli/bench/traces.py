"""Writes traces in AgentX's format."""

import itertools
import json

BLOCK = 16


def request(t, hashes, out=2, tail=5, api_time=0.0):
    sizes = {"in": len(hashes) * BLOCK + tail, "out": out}
    return {"t": t, "type": "s", "model": "m", **sizes, "hash_ids": hashes, "api_time": api_time}


def subagent(t, requests, **fields):
    about = {
        "agent_id": f"a{t}",
        "subagent_type": "Explore",
        "status": "completed",
        "models": ["m"],
    }
    return {"t": t, "type": "subagent", **about, "requests": requests, **fields}


def trace(*requests, name="one"):
    about = {"id": name, "models": ["m"], "block_size": BLOCK, "hash_id_scope": "local"}
    return {**about, "requests": list(requests)}


def write_lines(path, *traces):
    path.write_text("".join(json.dumps(each) + "\n" for each in traces))
    return path


def random_trace(random, turns):
    """Histories grow and are sometimes cut back. Subagents share a first block, and count their
    times in either way. No two requests have the same output length."""
    new_hashes, outputs = itertools.count(2), itertools.count(1)

    def chain(hashes, t, count):
        for _ in range(count):
            if random.random() < 0.2:
                hashes = hashes[: random.randint(1, len(hashes))]
            hashes = [*hashes, *itertools.islice(new_hashes, random.randint(1, 4))]
            yield request(t, hashes, next(outputs), random.randrange(BLOCK), api_time=1.0)
            t += random.randint(2, 6)

    entries = []
    for entry in chain([0], 20.0, turns):
        entries.append(entry)
        if random.random() < 0.3:
            fork = entry["t"] + 1.5
            inner = chain([1], random.choice([0.0, fork]), random.randint(1, 3))
            entries.append(subagent(fork, list(inner)))
    return trace(*entries)
