#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/ops.h"

namespace sailfin::bench {

cudaStream_t handle_of(const Context& context);

/// When each op and collective ran on the GPU, by events before and after it.
class Timeline {
 public:
  /// Queues the work, and times it if the timeline is recording.
  void add(const Context& context, std::string_view name, const std::function<void()>& work);
  /// Runs a step, and gives a JSON array of [name, start, end] in microseconds.
  std::string record(const std::function<void()>& step);
  /// The context of the latest op.
  const Context& computing() const { return computing_; }

 private:
  struct Span {
    std::string_view name;
    cudaEvent_t start;
    cudaEvent_t end;
  };

  Context computing_;
  bool is_recording_ = false;
  std::vector<Span> spans_;
};

/// The same device, whose ops go through the timeline. Both must outlive it.
std::unique_ptr<Device> with_timeline(Device& device, Timeline& timeline);

}  // namespace sailfin::bench
