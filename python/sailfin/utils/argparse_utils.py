"""A parser for scripts that take the engine's flags."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

__all__ = ["FlexibleArgumentParser"]


class FlexibleArgumentParser(argparse.ArgumentParser):
    """Takes `_` for `-` in the name of a flag, as `sailfin serve` does."""

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        for index, word in enumerate(words):
            if word == "--":
                break
            name, equals, value = word.partition("=")
            if name.startswith("--") and name not in self._option_string_actions:
                words[index] = name.replace("_", "-") + equals + value
        return super().parse_known_args(words, namespace)
