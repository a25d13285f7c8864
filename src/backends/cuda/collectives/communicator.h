#pragma once

#include <functional>
#include <future>
#include <memory>

#include "backends/cuda/collectives/cuda_group.h"
#include "backends/cuda/collectives/nccl_library.h"

namespace sailfin::cuda {

/// One rank's NCCL communicator. NCCL waits without a deadline, so a thread of its own connects it,
/// watches it, and aborts it once the mesh has failed or is done.
class Communicator {
 public:
  /// Starts to connect.
  Communicator(const GroupPlan& plan, int seat, const Nccl::Id& id);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// NCCL frees its memory only when no graph has its kernels. That may be after this returns.
  ~Communicator();

  /// Until all connections are made. Throws Error.
  void wait_until_ready() const;
  /// Has `queue` make its calls as one launch. Throws Error.
  void call(const std::function<void(Nccl::Handle)>& queue);
  /// Raises the alarm unless the stream's work ends within the patience, or more follows it.
  void watch(CudaStream& stream);

 private:
  class Keeper;

  std::shared_ptr<Keeper> keeper_;
  std::future<void> end_;
};

}  // namespace sailfin::cuda
