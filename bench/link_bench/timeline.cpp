#include "timeline.h"

#include <fmt/format.h>

#include "backends/cuda/runtime.h"
#include "ops/mesh.h"

namespace sailfin::bench {
namespace {

class TimedDevice final : public Device, public Ops {
 public:
  TimedDevice(Device& device, Timeline& timeline)
      : device_(device), ops_(device.ops()), timeline_(timeline) {}

  const Planner& planner() const override { return device_.planner(); }
  std::string description() const override { return device_.description(); }
  MemoryStatus memory() const override { return device_.memory(); }
  void attach_thread() override { device_.attach_thread(); }
  Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }
  Buffer allocate_host(std::size_t bytes) override { return device_.allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream() override { return device_.create_stream(); }
  std::unique_ptr<Stream> create_side_stream() override { return device_.create_side_stream(); }
  std::unique_ptr<Event> create_event() override { return device_.create_event(); }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> local,
                                             const MeshOptions& options) override {
    return device_.connect(local, options);
  }
  Ops& ops() override { return *this; }

  std::unique_ptr<Weight> pack_weight(Stream& stream, const WeightSource& source) override {
    return ops_.pack_weight(stream, source);
  }
  std::unique_ptr<ExpertWeights> pack_experts(Stream& stream,
                                              std::span<const WeightSource> sources) override {
    return ops_.pack_experts(stream, sources);
  }
  std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds& needs) override {
    return ops_.create_workspace(needs);
  }

  void run(const Context& context, const Op& op) override {
    timeline_.add(context, name_of(op), [&] { ops_.run(context, op); });
  }

 private:
  Device& device_;
  Ops& ops_;
  Timeline& timeline_;
};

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
  return std::make_unique<TimedDevice>(device, timeline);
}

}  // namespace sailfin::bench
