"""A program may change its environment while an engine runs, so only the start may read it."""

from support.mock_libraries import compile_library
from support.programs import real_model_folder
from support.server import TINY, Server

SPY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

char* getenv(const char* name) {
  int file = open(LOG, O_WRONLY | O_APPEND | O_CREAT, 0600);
  dprintf(file, "%s\n", name);
  close(file);
  return ((char* (*)(const char*))dlsym(RTLD_NEXT, "getenv"))(name);
}
"""


def test_no_variable_is_read_after_the_start(tmp_path):
    log = tmp_path / "names"
    spy = compile_library(tmp_path / "spy.so", SPY, f'-DLOG="{log}"')
    with Server(real_model_folder(), *TINY, env={"LD_PRELOAD": str(spy)}) as server:
        assert b"VLLM_BATCH_INVARIANT" in log.read_bytes().split()
        log.write_text("")
        server.post("/v1/completions", prompt=[7] * 700, max_tokens=4, n=2, logprobs=2, echo=True)
        messages = [{"role": "user", "content": "Hello"}]
        json_object = {"response_format": {"type": "json_object"}}
        server.stream("/v1/chat/completions", messages=messages, max_tokens=4, **json_object)
        for path in ("/metrics", "/server_info", "/v1/models"):
            server.http.get(path).raise_for_status()
        assert set(log.read_bytes().split()) == set()
