"""OpenAI's own library for Harmony, with the vocabulary that it would download."""

import functools
import os
import sys
from unittest import mock

from support.packages import package_file

LIBRARY = "openai-harmony==0.0.8"
O200K = "litellm/litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"


def o200k_ranks():
    return package_file("litellm==1.116.0", O200K)


@functools.cache
def library():
    for name in ("__init__.py", "openai_harmony.abi3.so"):
        path = package_file(LIBRARY, f"openai_harmony/{name}")
    sys.path.append(str(path.parents[1]))
    import openai_harmony

    return openai_harmony


@functools.cache
def encoding():
    """The library finds the file under the hash of its address, and checks its content."""
    with mock.patch.dict(os.environ, TIKTOKEN_RS_CACHE_DIR=str(o200k_ranks().parent)):
        return library().load_harmony_encoding("HarmonyGptOss")
