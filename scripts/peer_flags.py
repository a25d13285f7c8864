"""Lists the server flags of vLLM and SGLang, each with what `sailfin serve` does about it.

Usage: python scripts/peer_flags.py [build/bin/sailfin]

It fails if a flag is not honoured, converted, ignored or refused. The flags are read from the
syntax trees of the pinned wheels, so nothing of theirs is installed or run.
"""

import ast
import collections
import dataclasses
import re
import runpy
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
package_wheel = runpy.run_path(str(ROOT / "tests/support/packages.py"))["package_wheel"]

VLLM = "vllm==0.36.0"
SGLANG = "sglang==1.0.1"
# One wheel on every machine. Only its Python files are read.
PIP_FLAGS = (
    "--only-binary=:all:",
    "--python-version=3.12",
    "--platform=manylinux_2_28_x86_64",
    "--platform=manylinux_2_34_x86_64",
)
UNKNOWN = "unknown"
SPELLING = re.compile(r"(?<![\w-])--?[a-zA-Z][\w-]*")


@dataclasses.dataclass(frozen=True)
class PeerFlag:
    spellings: tuple[str, ...]
    #: None where the syntax does not tell.
    is_switch: bool | None


def spelling_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def keywords_of(node: ast.AST) -> dict[str, ast.expr]:
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return {keyword.arg: keyword.value for keyword in keywords if keyword.arg}


def fields_of(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The name and the type of each field of each class."""
    for owner in ast.walk(tree):
        for node in owner.body if isinstance(owner, ast.ClassDef) else []:
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                yield node.target.id, node.annotation


def is_boolean(annotation: ast.expr) -> bool:
    return ast.unparse(annotation) in ("bool", "bool | None", "Optional[bool]")


def acts_as_switch(action: ast.expr) -> bool:
    return bool(re.search("true|false|const|boolean", ast.unparse(action), re.I))


def added_flags(tree: ast.AST, switches: dict[str, bool]) -> Iterator[PeerFlag]:
    """Those of argparse's `add_argument`. vLLM spreads a config field's keywords into it."""
    for call in ast.walk(tree):
        if not isinstance(call, ast.Call) or getattr(call.func, "attr", "") != "add_argument":
            continue
        names = [str(name.value) for name in call.args if isinstance(name, ast.Constant)]
        if not names or not names[0].startswith("-"):
            continue
        keywords = keywords_of(call)
        if "action" in keywords:
            yield PeerFlag(tuple(names), acts_as_switch(keywords["action"]))
        elif "type" in keywords:
            yield PeerFlag(tuple(names), False)
        else:
            yield PeerFlag(tuple(names), switches.get(max(names, key=len)))


def trees_of(requirement: str, pattern: str) -> list[ast.Module]:
    with zipfile.ZipFile(package_wheel(requirement, PIP_FLAGS)) as wheel:
        names = [name for name in wheel.namelist() if re.fullmatch(pattern, name)]
        if not names:
            raise LookupError(f"{requirement} has no {pattern}")
        return [ast.parse(wheel.read(name)) for name in names]


def vllm_flags() -> list[PeerFlag]:
    (engine,) = trees_of(VLLM, r"vllm/engine/arg_utils\.py")
    (server,) = trees_of(VLLM, r"vllm/entrypoints/common/cli_args\.py")
    switches = {spelling_of(name): is_boolean(kind) for name, kind in fields_of(engine)}
    fields = [PeerFlag((spelling_of(name),), is_boolean(kind)) for name, kind in fields_of(server)]
    return [*added_flags(engine, switches), *added_flags(server, {}), *fields]


def sglang_flags() -> list[PeerFlag]:
    (server,) = trees_of(SGLANG, r"sglang/srt/server_args\.py")
    flags = list(added_flags(server, {}))
    for tree in trees_of(SGLANG, r"sglang/srt/arg_groups/fields/\w+\.py"):
        for name, annotation in fields_of(tree):
            # A flag is a field of the type `A[kind, help]` or `A[kind, Arg(...)]`.
            match annotation:
                case ast.Subscript(value=ast.Name(id="A"), slice=ast.Tuple(elts=[kind, note, *_])):
                    keywords = keywords_of(note)
                case _:
                    continue
            given = {
                key: ast.literal_eval(keywords[key])
                for key in ("no_cli", "cli_name", "aliases")
                if key in keywords
            }
            if given.get("no_cli"):
                continue
            spellings = (given.get("cli_name", spelling_of(name)), *given.get("aliases", ()))
            action = keywords.get("action")
            flags.append(
                PeerFlag(spellings, acts_as_switch(action) if action else is_boolean(kind))
            )
    return flags


def treatments(program: Path) -> dict[str, str]:
    """By spelling, from the program's help."""
    text = subprocess.check_output([program, "serve", "--help"], text=True)
    own, *rest = re.split(r"^(\w+) flags of other engines:$", text, flags=re.M)
    names = re.findall(r"^  (--[\w-]+)", own, re.M)
    names += re.findall(r"(?:Also|Off with) (-[\w-]+)\.", own)
    found = dict.fromkeys(names, "honoured")
    for heading, section in zip(rest[::2], rest[1::2], strict=True):
        for line in re.findall(r"^    (.*)$", section, re.M):
            found |= dict.fromkeys(SPELLING.findall(line), heading.lower())
    return found


def treatment_of(spelling: str, known: dict[str, str]) -> str:
    return known.get(spelling) or known.get(spelling.replace("--no-", "--", 1), UNKNOWN)


def main(program: Path) -> int:
    known = treatments(program)
    unknown = []
    for package, flags in ((VLLM, vllm_flags()), (SGLANG, sglang_flags())):
        counts: collections.Counter[str] = collections.Counter()
        for flag in flags:
            counts[treatment_of(flag.spellings[0], known)] += 1
            for spelling in flag.spellings:
                print(package, spelling, treatment := treatment_of(spelling, known))
                if treatment == UNKNOWN:
                    unknown.append(spelling)
        print(f"{package}: {len(flags)} flags, {dict(counts)}", file=sys.stderr)
    if unknown:
        print("Class these in src/options/compat:", *unknown, file=sys.stderr)
    return 1 if unknown else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build/bin/sailfin"))
