"""The engine's flags, for a script's own command line."""

import argparse
from types import SimpleNamespace
from typing import Any, TypeVar

from sailfin import _native

__all__ = ["EngineArgs"]

Parser = TypeVar("Parser", bound=argparse.ArgumentParser)


class EngineArgs(SimpleNamespace):
    """The keyword arguments of an `LLM`, which checks them. One that was not given is None."""

    def __init__(self, model: str | None = None, **kwargs: object) -> None:
        super().__init__(**{**dict.fromkeys(_keywords()), "model": model, **kwargs})

    @staticmethod
    def add_cli_args(parser: Parser) -> Parser:
        """Adds the flags. Their values stay text, for the `LLM` to read."""
        group = parser.add_argument_group("Engine")
        for keyword, flag in _keywords().items():
            how: dict[str, Any] = {"dest": keyword, "help": argparse.SUPPRESS}
            if flag["help"] is not None:
                how["help"] = flag["help"].replace("%", "%%")
            # One that starts with "!" turns the switch off.
            opposites = [f"--{alias[1:]}" for alias in flag["aliases"] if alias.startswith("!")]
            names = [
                name if name.startswith("-") else f"--{name}"
                for name in (flag["name"], *flag["aliases"])
                if not name.startswith("!")
            ]
            if flag["is_switch"]:
                group.add_argument(*names, action="store_const", const=True, **how)
                how["help"] = argparse.SUPPRESS
                opposites.append(f"--no-{flag['name']}")
                group.add_argument(*opposites, action="store_const", const=False, **how)
            elif flag["may_be_bare"]:
                group.add_argument(*names, nargs="?", const=True, **how)
            else:
                group.add_argument(*names, **how)
        return parser

    @classmethod
    def from_cli_args(cls, args: argparse.Namespace) -> "EngineArgs":
        """Leaves out the script's own flags."""
        return cls(**{keyword: getattr(args, keyword, None) for keyword in _keywords()})


def _keywords() -> dict[str, dict[str, Any]]:
    return {flag["name"].replace("-", "_"): flag for flag in _native.call("list_keywords")}
