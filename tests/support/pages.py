"""The Markdown pages, and the blocks of code in them."""

import re
import shlex
import textwrap
from dataclasses import dataclass

from support.programs import ROOT

PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
PAGES += sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/*.md"))
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SHELL_PUNCTUATION = ";|&<>()\n"


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str


def blocks_of(page):
    text = (ROOT / page).read_text()
    found = FENCE.findall(text)
    assert 2 * len(found) == len(re.findall(r"^ *```", text, re.MULTILINE)), f"{page}: odd fences"
    return [Block(page, language, textwrap.dedent(code)) for _, language, code in found]


def prose_of(page):
    return FENCE.sub("", (ROOT / page).read_text())


def sailfin_commands(script):
    """The arguments of each call of the program in a shell script, which is not run."""
    # A comment swallows the end of its line, so each line gets a second one.
    lines = script.replace("\\\n", " ").replace("\n", "\n\n")
    lexer = shlex.shlex(lines + "\n", posix=True, punctuation_chars=SHELL_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split = " \t", True
    commands, words = [], []
    for word in lexer:
        if word and not word.strip(SHELL_PUNCTUATION):
            if words and words[0].split("/")[-1] == "sailfin":
                commands.append(words[1:])
            words = []
        elif words or not re.match(r"\w+=", word):
            words.append(word)
    return commands
