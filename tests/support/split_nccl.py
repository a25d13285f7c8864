"""NCCL for two ranks of one process on one GPU, which it refuses unless their hosts differ.

Each rank gets a copy of the real library that reads its host's name from a variable of its own,
and a library of the real one's name passes the calls on.
"""

from importlib.metadata import distribution

from support.mock_libraries import compile_library

RANKS = 2
SOURCE = r"""
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>

typedef struct { char bytes[128]; } Id;
typedef struct { void* library; void* real; } Handle;
static void* copies[2];
static __thread void* grouping;

__attribute__((constructor)) static void load(void) {
  copies[0] = dlopen(FOLDER "/0.so", RTLD_NOW);
  copies[1] = dlopen(FOLDER "/1.so", RTLD_NOW);
}

#define IN(library, name) ((__typeof__(&name))dlsym(library, #name))
int ncclGetVersion(int* version) { return IN(copies[0], ncclGetVersion)(version); }
int ncclGetUniqueId(Id* id) { return IN(copies[0], ncclGetUniqueId)(id); }
char* ncclGetErrorString(int status) { return IN(copies[0], ncclGetErrorString)(status); }
char* ncclGetLastError(void* none) { return IN(copies[0], ncclGetLastError)(none); }
int ncclCommAbort(Handle* h) { return IN(h->library, ncclCommAbort)(h->real); }
int ncclCommGetAsyncError(Handle* h, int* status) {
  return IN(h->library, ncclCommGetAsyncError)(h->real, status);
}
int ncclCommInitRankConfig(void** result, int size, Id id, int rank, void* config) {
  Handle* h = *result = malloc(sizeof(Handle));
  h->library = copies[rank];
  return IN(h->library, ncclCommInitRankConfig)(&h->real, size, id, rank, config);
}

// A group starts with its first call, which says whose it is.
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) {
  void* library = grouping;
  grouping = NULL;
  return library ? IN(library, ncclGroupEnd)() : 0;
}
#define PASS(name, ...) {                                  \
  if (!grouping) IN(grouping = h->library, ncclGroupStart)(); \
  return IN(h->library, name)(__VA_ARGS__, h->real, stream); }
int ncclAllReduce(void* in, void* out, size_t n, int type, int op, Handle* h, void* stream)
  PASS(ncclAllReduce, in, out, n, type, op)
int ncclReduce(void* in, void* out, size_t n, int type, int op, int root, Handle* h, void* stream)
  PASS(ncclReduce, in, out, n, type, op, root)
int ncclBroadcast(void* in, void* out, size_t n, int type, int root, Handle* h, void* stream)
  PASS(ncclBroadcast, in, out, n, type, root)
int ncclSend(void* in, size_t n, int type, int peer, Handle* h, void* stream)
  PASS(ncclSend, in, n, type, peer)
int ncclRecv(void* out, size_t n, int type, int peer, Handle* h, void* stream)
  PASS(ncclRecv, out, n, type, peer)
"""


def split_nccl(folder, library_path):
    """The variables for a server. `library_path` is the LD_LIBRARY_PATH that it would have."""
    real = distribution("nvidia-nccl-cu13").locate_file("nvidia/nccl/lib/libnccl.so.2").read_bytes()
    variables = {"LD_LIBRARY_PATH": f"{folder}:{library_path}"}
    for rank in range(RANKS):
        name = f"NCCL_HOSTI{rank}"
        (folder / f"{rank}.so").write_bytes(real.replace(b"NCCL_HOSTID\0", f"{name}\0".encode()))
        variables[name] = f"host-{rank}"
    compile_library(folder / "libnccl.so.2", SOURCE, f'-DFOLDER="{folder}"')
    return variables | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
