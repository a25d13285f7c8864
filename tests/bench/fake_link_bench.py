"""Stands for link_bench: a step of 80 ms, of whose link's 20 ms overlap hides 17, or 15 with EP."""

import json
import sys

times = {"whole_free": 0.08, "split_free": 0.081, "whole_linked": 0.1}
times |= {"link": 0.02, "bytes_per_second": 1e11}
times["split_linked"] = 0.085 if "--enable-expert-parallel" in sys.argv else 0.083
print("a line of the log")
print(json.dumps(times))
