"""Counts finished prompts on standard error."""

import sys
import time
from collections.abc import Callable
from typing import Any

TITLE = "Processed prompts"
BAR_WIDTH = 20
BAR_SECONDS = 0.1
LINE_SECONDS = 5


class Progress:
    """Shows nothing."""

    def show(self, done: int, tokens: int) -> None:
        pass

    def close(self) -> None:
        pass


class Bar(Progress):
    """A bar on a terminal, and else a line now and then."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._is_terminal = sys.stderr.isatty()
        self._started = self._shown = time.monotonic()
        self._done = self._tokens = 0

    def show(self, done: int, tokens: int) -> None:
        self._done, self._tokens = done, tokens
        if time.monotonic() - self._shown >= (BAR_SECONDS if self._is_terminal else LINE_SECONDS):
            self._write(end="" if self._is_terminal else "\n")

    def close(self) -> None:
        # Before a refusal, there is nothing to say.
        if self._tokens or self._shown != self._started:
            self._write(end="\n")

    def _write(self, end: str) -> None:
        self._shown = time.monotonic()
        seconds = self._shown - self._started
        line = f"{self._done}/{self._total} in {seconds:.0f} s"
        line += f", {self._tokens / seconds:.0f} tokens/s"
        if self._is_terminal:
            bar = "#" * (BAR_WIDTH * self._done // self._total)
            line = f"\r{TITLE}: [{bar:<{BAR_WIDTH}}] {line}\x1b[K"
        else:
            line = f"{TITLE}: {line}"
        print(line, end=end, file=sys.stderr, flush=True)


class Tqdm(Progress):
    """A bar of the caller's making."""

    def __init__(self, make: Callable[..., Any], total: int) -> None:
        self._bar = make(total=total, desc=TITLE)
        self._done = 0

    def show(self, done: int, tokens: int) -> None:
        if done > self._done:
            self._bar.update(done - self._done)
            self._done = done

    def close(self) -> None:
        self._bar.close()


def start_progress(use_tqdm: bool | Callable[..., Any], total: int) -> Progress:
    if callable(use_tqdm):
        return Tqdm(use_tqdm, total)
    return Bar(total) if use_tqdm and sys.stderr is not None else Progress()
