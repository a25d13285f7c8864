"""Rewrites the tables of docs/flags.md from the program's own help.

Usage: python scripts/flag_tables.py [build/bin/sailfin]
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "flags.md"
COMMANDS = (
    "serve",
    "chat",
    "run-batch",
    "inspect",
    "eval perplexity",
    "bench one-batch",
    "bench throughput",
    "bench serve",
)
# A row goes to the first of these whose commands all have it, or else to its own command.
SHARED_SECTIONS = {
    "Model flags": ("serve", "eval perplexity"),
    "Engine flags": ("serve", "bench throughput"),
    "Workload flags": ("bench throughput", "bench serve"),
}
TREATMENTS = ("Converted", "Ignored", "Refused")
OPTION = re.compile(r"^  (--[\w-]+)[^=\n]*?(?:=(\S+)\s+| {2,}|(?<= TEXT) |\n +)(\S.*)$", re.M)
# What is marked already, a flag, a variable, a key or a file.
CODE = re.compile(
    r"`[^`]*`|(?<![\w-])(?:--[a-z][\w*-]*|[A-Z]+(?:[_=:][A-Z0-9]+)+|\w+\.json|[a-z]+_\w+)"
)


def row(*cells: str) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def marked(text: str) -> str:
    return CODE.sub(lambda code: f"`{code[0].strip('`')}`", text)


def own_rows(help_text: str) -> list[str]:
    options = help_text.split("Options:\n")[1].split(" flags of other engines:")[0]
    found = OPTION.findall(options)
    if len(found) != len(re.findall(r"^  --", options, re.M)):
        raise ValueError(f"cannot read every flag of:\n{options}")
    return [row(f"`{name}`", value and f"`{value}`", marked(text)) for name, value, text in found]


def folded(names: list[str], every: set[str]) -> list[str]:
    """Writes `--hicache-*` where `names` has several flags that start so, and no other row any."""

    def shortest(name: str) -> str:
        for dash in re.finditer(r"(?<=\w)-", name.partition("=")[0]):
            start = name[: dash.end()]
            family = {other for other in every if other.startswith(start)}
            if len(family) > 2 and family <= set(names):
                return f"{start}*"
        return name

    return list(dict.fromkeys(map(shortest, names)))


def foreign_rows(help_text: str, treatment: str, every: set[str]) -> list[str]:
    section = help_text.partition(f"{treatment} flags of other engines:\n")[2].split("\n\n")[0]
    pairs = re.findall(r"^  (\S.*)\n    (.*)$", section, re.M)
    return [
        row(", ".join(f"`{name}`" for name in folded(names.split(), every)), marked(text))
        for text, names in pairs
    ]


def tables(program: Path) -> dict[str, list[str]]:
    """The rows under each heading."""
    helps = {
        command: subprocess.check_output([program, *command.split(), "--help"], text=True)
        for command in COMMANDS
    }
    rows = {command: own_rows(text) for command, text in helps.items()}
    sections: dict[str, list[str]] = {}
    placed: set[str] = set()
    for heading, (first, second) in SHARED_SECTIONS.items():
        sections[heading] = [r for r in rows[first] if r in rows[second] and r not in placed]
        placed.update(sections[heading])
    for command in COMMANDS:
        is_client = command == "bench serve"
        shared = set(sections["Workload flags"]) if is_client else placed
        sections[f"sailfin {command}"] = [r for r in rows[command] if r not in shared]
    every = set(re.findall(r"(?<![\w-])--[\w-]+", " ".join(helps.values())))
    for treatment in TREATMENTS:
        found = [r for text in helps.values() for r in foreign_rows(text, treatment, every)]
        sections[f"{treatment} flags"] = list(dict.fromkeys(found))
    return sections


def current_page(program: Path) -> str:
    page = PAGE.read_text()
    for heading, rows in tables(program).items():
        table = re.compile(rf"(^#+ {heading}\n.*?^\|-[^\n]*\n)(?:\|[^\n]*\n)*", re.M | re.S)
        match = table.search(page)
        if match is None:
            raise ValueError(f"{PAGE} needs a table under the heading '{heading}'")
        page = page[: match.end(1)] + "".join(f"{r}\n" for r in rows) + page[match.end() :]
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build/bin/sailfin"))
