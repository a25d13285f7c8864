#include "timeline.h"

#include <fmt/format.h>

#include "backends/cuda/runtime.h"
#include "ops/mesh.h"
#include "ops/watched_device.h"

namespace sailfin::bench {
namespace {

cudaEvent_t mark(const Context& context) {
  cudaEvent_t event = nullptr;
  cudaEventCreate(&event);
  cudaEventRecord(event, handle_of(context));
  return event;
}

float microseconds_between(cudaEvent_t first, cudaEvent_t second) {
  float milliseconds = 0;
  cudaEventElapsedTime(&milliseconds, first, second);
  return 1000 * milliseconds;
}

}  // namespace

cudaStream_t handle_of(const Context& context) {
  return static_cast<const cuda::CudaStream*>(context.stream)->handle();
}

void Timeline::add(const Context& context, std::string_view name,
                   const std::function<void()>& work) {
  if (context.workspace != nullptr) computing_ = context;
  if (!is_recording_) return work();
  cudaEvent_t start = mark(context);
  work();
  spans_.push_back({name, start, mark(context)});
}

std::string Timeline::record(const std::function<void()>& step) {
  is_recording_ = true;
  step();
  is_recording_ = false;
  std::vector<std::string> entries;
  entries.reserve(spans_.size());
  for (const Span& span : spans_) {
    entries.push_back(fmt::format(R"(["{}", {:.0f}, {:.0f}])", span.name,
                                  microseconds_between(spans_.front().start, span.start),
                                  microseconds_between(spans_.front().start, span.end)));
  }
  for (const Span& span : spans_) {
    cudaEventDestroy(span.start);
    cudaEventDestroy(span.end);
  }
  spans_.clear();
  return fmt::format("[{}]", fmt::join(entries, ", "));
}

std::unique_ptr<Device> with_timeline(Device& device, Timeline& timeline) {
  return std::make_unique<WatchedDevice>(device, [&](const Context& context, const Op& op) {
    timeline.add(context, name_of(op), [&] { device.ops().run(context, op); });
  });
}

}  // namespace sailfin::bench
