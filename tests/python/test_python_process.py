"""The package as a guest in a process: threads, Ctrl-C, forks and the exit."""

import fcntl
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sailfin import LLM, SamplingParams

from checkpoint.hub.mock_hub import REPO, Fault, MockHub
from python.scripts import TIMEOUT, TINY_KEYWORDS, finish, run, started

# For a busy machine. The work that is cut short takes minutes, or never ends.
PROMPT_SECONDS = 5
ENDLESS = SamplingParams(max_tokens=4000, ignore_eos=True, n=64)
SHORT = SamplingParams(max_tokens=3, ignore_eos=True, temperature=0)


def interrupt(process):
    process.send_signal(signal.SIGINT)
    return time.monotonic() + PROMPT_SECONDS


def test_a_call_lets_other_threads_run(llm):
    """One long call: between many short ones, a thread would run even if each held the GIL."""
    with ThreadPoolExecutor() as pool:
        start = last = time.monotonic()
        longest_pause = 0
        work = pool.submit(llm.get_tokenizer().encode, "abcdefghijklmnopqrstuvwxyz" * 100_000)
        while not work.done():
            time.sleep(0.001)
            longest_pause = max(longest_pause, time.monotonic() - last)
            last = time.monotonic()
    assert work.result() and longest_pause < (last - start) / 2


def test_threads_generate_side_by_side(llm):
    long = SamplingParams(max_tokens=3000, ignore_eos=True)
    with closing(llm.stream("Hi", long)) as stream, ThreadPoolExecutor() as pool:
        next(stream)
        prompts = [[token] for token in range(10, 14)]
        results = pool.map(lambda prompt: llm.generate(prompt, SHORT)[0], prompts)
        assert [result.prompt_token_ids for result in results] == prompts
        assert not next(stream).finished()


@pytest.mark.parametrize("variable", ["VLLM_MARLIN_USE_ATOMIC_ADD", "SAILFIN_CUDA_TUNING"])
def test_a_variable_that_changes_after_the_start_does_not_reach_the_engine(
    llm, monkeypatch, variable
):
    before = llm.generate("Hi", SHORT)[0].outputs[0].token_ids
    monkeypatch.setenv(variable, "nonsense")
    assert llm.generate("Hi", SHORT)[0].outputs[0].token_ids == before


def test_closing_a_stream_cancels_it_and_closing_the_llm_ends_all(model):
    # With one sequence at a time, a request that lived on would hold up the next.
    llm = LLM(model, max_num_seqs=1, **TINY_KEYWORDS)
    stream = llm.stream("Hi", ENDLESS)
    assert not next(stream).finished()
    stream.close()
    deadline = time.monotonic() + PROMPT_SECONDS
    assert len(llm.generate("Hi", SHORT)[0].outputs[0].token_ids) == 3
    assert time.monotonic() < deadline

    threading.Timer(0.2, llm.close).start()
    with pytest.raises(RuntimeError, match="closed|shut down"):
        llm.generate("Hi", ENDLESS)
    llm.close()
    with pytest.raises(RuntimeError, match="this LLM has been closed"):
        llm.generate("Hi")


def test_ctrl_c_cancels_generate_and_leaves_the_llm_usable(model):
    source = """
        llm = LLM(MODEL, max_num_seqs=1, **TINY)
        try:
            print("ready")
            llm.generate(["Hi"] * 64, ENDLESS)
        except KeyboardInterrupt:
            print(len(llm.generate("Hi", SHORT)[0].outputs[0].token_ids))
    """
    with started(source, model) as process:
        assert process.stdout.readline() == "ready\n"
        time.sleep(0.3)
        deadline = interrupt(process)
        assert finish(process) == ["3"]
        assert time.monotonic() < deadline


@pytest.mark.parametrize(("ending", "status"), [("raise", -signal.SIGINT), ("sys.exit(7)", 7)])
def test_ctrl_c_ends_a_load_that_never_would(model, ending, status):
    source = f"""
        import socket
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = "127.0.0.1:%d" % free.getsockname()[1]
        try:
            LLM(MODEL, nnodes=2, data_parallel_size=2, dist_init_addr=address, **TINY)
        except KeyboardInterrupt:
            {ending}
    """
    with started(source, model) as process:
        assert any("Waiting" in line for line in process.stderr)
        deadline = interrupt(process)
        finish(process, status)
        assert time.monotonic() < deadline


def test_ctrl_c_ends_a_download_which_then_resumes(model, tmp_path):
    source = f"""
        keywords = dict(TINY, download_dir={str(tmp_path)!r}, hf_token="secret", revision="v1")
        try:
            LLM(MODEL, **keywords)
        except KeyboardInterrupt:
            print("stopped")
        input()
        print(LLM(MODEL, **keywords).get_tokenizer().decode([40]))
    """
    with closing(MockHub()) as hub:
        names = ("config.json", "tokenizer.json")
        hub.publish({name: Path(model, name).read_bytes() for name in names}, "v1")
        hub.gate_token = "secret"
        hub.faults["GET tokenizer.json"].append(Fault(stall_after=1000))
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_DOWNLOAD_TIMEOUT": "600", "no_proxy": "*"}
        env |= dict.fromkeys(("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"), "0")
        with started(source, REPO, env) as process:
            assert hub.stalled.wait(TIMEOUT)
            deadline = interrupt(process)
            assert process.stdout.readline() == "stopped\n"
            assert time.monotonic() < deadline
            locks = list(tmp_path.rglob("*.lock"))
            assert locks
            for path in locks:
                with path.open() as lock:
                    # This would wait for a download that went on.
                    fcntl.flock(lock, fcntl.LOCK_EX)
            assert time.monotonic() < deadline
            process.stdin.write("\n")
            assert finish(process) == ["8"]


def test_python_exits_cleanly_amid_work_and_keeps_its_signals(model):
    source = """
        def masks():
            lines = open("/proc/self/status").read().splitlines()
            ours = (1 << 31) - 1  # The C library keeps the next two for its threads.
            names = ("SigBlk", "SigIgn", "SigCgt")
            return [int(line.split()[1], 16) & ours for line in lines if line.startswith(names)]
        before = masks()
        llm = LLM(MODEL, **TINY)
        threading.Thread(target=llm.generate, args=("Hi", ENDLESS), daemon=True).start()
        stream = llm.stream("Hi", ENDLESS)
        next(stream)
        print(masks() == before)
    """
    assert run(source, model) == ["True"]


def test_garbage_gives_back_its_threads(model):
    source = """
        LLM(MODEL, **TINY).generate("Hi", SHORT)
        before = len(os.listdir("/proc/self/task"))
        LLM(MODEL, **TINY).generate("Hi", SHORT)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run(source, model) == ["0"]


def test_a_fork_gets_an_error_and_spares_its_parent(model):
    source = """
        llm = LLM(MODEL, **TINY)
        stream = llm.stream("Hi", ENDLESS)
        next(stream)
        if os.fork() == 0:
            try:
                llm.generate("Hi")
            except RuntimeError as error:
                print("before a fork" in str(error))
            sys.exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]), next(stream).index)
    """
    assert run(source, model) == ["True", "5", "0"]
