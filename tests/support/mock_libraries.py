"""Shared libraries from a few lines of C, to stand in for those of the system or of NVIDIA."""

from support.installation import run


def compile_library(path, source, *inputs):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path]
    run(*command, "-x", "c", "-", "-x", "none", *inputs, input=source)
    return path
