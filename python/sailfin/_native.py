"""Calls libsailfin.so, whose operations src/binding/calls.cpp lists. No call holds the GIL.

As a script, this makes one call for its parent. So it imports nothing from the package.
"""

import atexit
import contextlib
import ctypes
import functools
import importlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

# A signal that reaches another thread does not wake the main one.
WAKE_SECONDS = 0.05
FLAG = re.compile(r"(?<![^\s(`])--(?!help\b)([a-z][a-z0-9-]*)")


def find_file(name: str) -> Path:
    """A file of the installed package, or of the build folder of a checkout."""
    package = Path(__file__).resolve().parent
    build = Path(os.environ.get("SAILFIN_BUILD_DIR") or package.parent.parent / "build")
    for folder in (package, build):
        if (folder / name).is_file():
            return (folder / name).absolute()
    raise FileNotFoundError(
        f"{name} is in neither {package} nor {build}; install the package again, or in a checkout "
        "run `make build` or set SAILFIN_BUILD_DIR"
    )


def call(operation: str, /, **arguments: object) -> Any:
    return _result_of(entry_point()(operation.encode(), _to_json(arguments)))


def call_on_thread(operation: str, /, **arguments: object) -> Any:
    """For an operation that may take long. Ctrl-C leaves it to end by itself."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call(operation, **arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=f"sailfin {operation}", daemon=True).start()
    while not future.done():
        wait([future], WAKE_SECONDS)
    return future.result()


def call_in_child(operation: str, /, **arguments: object) -> Any:
    """For an operation that needs no state, and that Ctrl-C should really end."""
    child = subprocess.run(
        [sys.executable, "-S", __file__, operation],
        input=_to_json(arguments),
        stdout=subprocess.PIPE,
    )
    if child.returncode != 0:
        raise RuntimeError(f"the process for the {operation} ended with status {child.returncode}")
    return _result_of(child.stdout)


@functools.cache
def entry_point() -> Callable[[bytes, bytes], bytes]:
    # A process gets one OpenSSL. A Python that brings its own, as conda's does, cannot work with
    # the system's older one, which the library would load.
    with contextlib.suppress(ImportError):
        importlib.import_module("ssl")
    function = ctypes.CDLL(str(find_file("lib/libsailfin.so"))).sailfin_call
    function.argtypes = [ctypes.c_char_p, ctypes.c_char_p]
    function.restype = ctypes.c_char_p
    atexit.register(function, b"begin_exit", b"{}")
    return function


def _to_json(arguments: Mapping[str, object]) -> bytes:
    return json.dumps(arguments, default=_plain, allow_nan=False, ensure_ascii=False).encode()


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | range):
        return list(value)
    if hasattr(value, "tolist"):  # The arrays and numbers of NumPy and PyTorch.
        return value.tolist()
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value).removeprefix("torch.")
    raise TypeError(f"Sailfin takes strings, numbers, lists and dicts, not {value!r}")


def _result_of(text: bytes) -> Any:
    reply = json.loads(text)
    for key, kind in (("refusal", ValueError), ("failure", RuntimeError)):
        if key in reply:
            # What is a flag to the library is a keyword argument here.
            raise kind(FLAG.sub(lambda flag: flag[1].replace("-", "_"), reply[key]))
    return reply["result"]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.buffer.write(entry_point()(sys.argv[1].encode(), sys.stdin.buffer.read()))
