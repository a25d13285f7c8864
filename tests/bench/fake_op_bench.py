"""Speaks op_bench's protocol without a GPU. Every op takes 10 µs, but 8 with a split of 16, 7 with
an FP8 cache and 5 with 4-bit weights in groups. A layer of experts chooses half of them.

FAULT in the environment, such as `hang:1x4096`, spoils the lines that contain that text.
"""

import json
import os
import sys
import time

fault, _, trigger = os.environ.get("FAULT", "").partition(":")
for line in sys.stdin:
    if trigger and trigger in line:
        if fault == "crash":
            sys.exit("an illegal memory access")
        if fault == "hang":
            time.sleep(600)
        reply = {"error": "no such kernel"}
        if trigger != "bandwidth":
            trigger = " "  # Like a CUDA error, it lasts.
    elif line.strip() == "bandwidth":
        reply = {"bytes_per_second": 1e12}
    else:
        settings = dict(word.split("=", 1) for word in line.split())
        count = len(settings["ops"].split(","))
        faster = {"tuning=decode_split=16": 8, "cache=fp8": 7, "weights=w4": 5}
        each = min(faster.get(word, 10) for word in line.split())
        reply = {"microseconds": each * count, "bytes": 5e6 * count, "flops": 1e9 * count}
        reply["chosen_experts"] = int(settings.get("experts", 0)) / 2
    print(json.dumps(reply), flush=True)
