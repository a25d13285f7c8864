#include "backends/cuda/collectives/nccl_library.h"

#include <dlfcn.h>

#include <climits>
#include <cstdlib>

#include "core/error.h"
#include "core/nvidia_library.h"

namespace sailfin::cuda {
namespace {

constexpr const char* kLibrary = "libnccl.so.2";
/// 2.17.1, which lets a communicator limit its blocks.
constexpr int kOldestVersion = 21701;

const char* advice_for(Nccl::Status status) {
  switch (status) {
    case Nccl::Status::kInvalidUsage:
      return "NCCL refuses two ranks of a group on one GPU, unless they are in different processes "
             "and each process has its own NCCL_HOSTID (with NCCL_SOCKET_IFNAME=lo)";
    case Nccl::Status::kSystemError:
    case Nccl::Status::kRemoteError:
      return "check that the other nodes are running, and set NCCL_SOCKET_IFNAME to the network "
             "interface that joins them";
    default:
      return "NCCL_DEBUG=INFO makes it say more";
  }
}

}  // namespace

/// As of kOldestVersion. Later ones take it by its size, and give their other fields defaults.
struct Nccl::Config {
  static constexpr int kDefault = INT_MIN;

  std::size_t size = sizeof(Config);
  unsigned magic = 0xCAFE'BEEF;
  unsigned version = kOldestVersion;
  int is_blocking = 1;
  /// None, since the multiprocessors that other kernels leave free are scattered.
  int cluster_blocks = 0;
  int fewest_blocks = 1;
  int most_blocks = kDefault;
  const char* network = nullptr;
};

const Nccl& Nccl::get() {
  static const Nccl nccl;
  return nccl;
}

Nccl::Nccl() {
  // Or a first call, or a capture, would connect and allocate while other ranks' kernels wait.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  void* library = open_nvidia_library(kLibrary, "joining them");
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) fail("{} lacks {}; install NCCL 2.17.1 or later", kLibrary, name);
  };
  Status (*find_version)(int*) = nullptr;
  find(find_version, "ncclGetVersion");
  int version = 0;
  find_version(&version);
  if (version < kOldestVersion)
    fail("{} is version {}; install NCCL 2.17.1 or later", kLibrary, version);
  find(create_id, "ncclGetUniqueId");
  find(abort, "ncclCommAbort");
  find(find_async_error, "ncclCommGetAsyncError");
  find(start_group, "ncclGroupStart");
  find(end_group, "ncclGroupEnd");
  find(all_reduce, "ncclAllReduce");
  find(reduce, "ncclReduce");
  find(broadcast, "ncclBroadcast");
  find(send, "ncclSend");
  find(receive, "ncclRecv");
  find(join_, "ncclCommInitRankConfig");
  find(describe_, "ncclGetErrorString");
  find(last_error_, "ncclGetLastError");
}

void Nccl::check(Status status, const char* action) const {
  if (status == Status::kSuccess || status == Status::kInProgress) return;
  const char* detail = last_error_(nullptr);
  fail("NCCL failed while {}: {}; {}", action, *detail != '\0' ? detail : describe_(status),
       advice_for(status));
}

Nccl::Handle Nccl::join(const Id& id, int rank, int size, int blocks) const {
  Config config = {.most_blocks = blocks};
  Handle handle = nullptr;
  check(join_(&handle, size, id, rank, &config), "connecting");
  return handle;
}

}  // namespace sailfin::cuda
