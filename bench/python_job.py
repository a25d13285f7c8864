"""Times the Python package for the sweep: python_job.py PROGRAMS MODEL [FLAG...].

It answers each line of JSON, which describes a batch, with the seconds that `generate` takes.
"""

import json
import os
import random
import sys
import time
from pathlib import Path

ROUNDS = 2


def main() -> None:
    programs, model, *flags = sys.argv[1:]
    os.environ["SAILFIN_BUILD_DIR"] = programs
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    from sailfin import LLM, EngineArgs, SamplingParams
    from sailfin.utils.argparse_utils import FlexibleArgumentParser

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    chance = random.Random(0)
    arguments = EngineArgs.from_cli_args(parser.parse_args(["--model", model, *flags]))
    with LLM.from_engine_args(arguments) as llm:
        for job in map(json.loads, sys.stdin):
            ids = range(job["vocab"])
            prompts = [chance.choices(ids, k=job["input_len"]) for _ in range(job["batch"])]
            params = SamplingParams(temperature=0, max_tokens=job["output_len"], ignore_eos=True)
            times = []
            for _ in range(ROUNDS):
                start = time.perf_counter()
                llm.generate(prompts, params, use_tqdm=False)
                times.append(time.perf_counter() - start)
            print(json.dumps({"seconds": min(times)}), flush=True)


if __name__ == "__main__":
    main()
