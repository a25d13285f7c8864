#include "engine/deferred_device.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/cpu_planner.h"
#include "core/error.h"
#include "ops/watched_device.h"

namespace sailfin {
namespace {

using Task = std::function<void()>;
constexpr int kPoison = 0xFF;

struct DeferredGraph final : Graph {
  /// What happens as soon as it is queued.
  std::vector<Task> at_once;
  std::vector<Task> tasks;
};

/// The one queue of the device, which all its streams share.
struct Timeline {
  void push(Task task) {
    if (capture != nullptr) {
      capture->tasks.push_back(std::move(task));
    } else {
      queue.push_back(std::move(task));
    }
  }

  void do_at_once(Task task) const {
    if (capture != nullptr) {
      capture->at_once.push_back(std::move(task));
    } else {
      task();
    }
  }

  void run_until(std::size_t end) {
    forbid_in_capture("a wait");
    while (done < end) {
      const Task task = std::move(queue.front());
      queue.pop_front();
      ++done;
      task();
    }
  }

  std::size_t end() const { return done + queue.size(); }
  void forbid_in_capture(const char* what) const {
    if (capture != nullptr) fail("a graph cannot capture {}", what);
  }

  DeviceProbe& probe;
  std::deque<Task> queue;
  std::size_t done = 0;
  DeferredGraph* capture = nullptr;
  std::set<const void*> pinned;
  int steps_in_flight = 0;
  /// Until then, what runs is the padding that graphs are captured from.
  bool has_had_step = false;
};

struct DeferredEvent final : Event {
  explicit DeferredEvent(Timeline& shared) : timeline(shared) {}
  void wait() override {
    timeline.run_until(place);
    --timeline.steps_in_flight;
  }
  bool is_done() const override { return timeline.done >= place; }

  Timeline& timeline;
  std::size_t place = 0;
};

class DeferredStream final : public Stream {
 public:
  explicit DeferredStream(Timeline& timeline) : timeline_(timeline) {}

  void copy(void* target, const void* source, std::size_t bytes) override {
    timeline_.forbid_in_capture("a copy from the host");
    if (timeline_.pinned.contains(source) || timeline_.pinned.contains(target)) {
      ++timeline_.probe.pinned_copies;
      timeline_.push([=] { std::memcpy(target, source, bytes); });
      return;
    }
    ++timeline_.probe.pageable_copies;
    const auto* first = static_cast<const std::byte*>(source);
    timeline_.push([target, staged = std::vector(first, first + bytes)] {
      std::ranges::copy(staged, static_cast<std::byte*>(target));
    });
  }
  void zero(void* target, std::size_t bytes) override {
    timeline_.push([=] { std::memset(target, 0, bytes); });
  }
  void record(Event& event) override {
    static_cast<DeferredEvent&>(event).place = timeline_.end();
    DeviceProbe& probe = timeline_.probe;
    ++probe.steps;
    timeline_.has_had_step = true;
    probe.most_steps_in_flight =
        std::max(probe.most_steps_in_flight.load(), ++timeline_.steps_in_flight);
  }
  /// All streams share one timeline.
  void wait(Event& /*event*/) override {}
  void synchronize() override { timeline_.run_until(timeline_.end()); }

  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    auto graph = std::make_unique<DeferredGraph>();
    timeline_.capture = graph.get();
    work();
    timeline_.capture = nullptr;
    return graph;
  }
  void replay(Graph& graph) override {
    ++timeline_.probe.replays;
    if (timeline_.steps_in_flight > 0) ++timeline_.probe.replays_ahead;
    for (const Task& task : static_cast<DeferredGraph&>(graph).at_once) task();
    for (const Task& task : static_cast<DeferredGraph&>(graph).tasks) timeline_.push(task);
  }

 private:
  Timeline& timeline_;
};

class DeferredPlanner final : public cpu::CpuPlanner {
 public:
  bool is_asynchronous() const override { return true; }
};

/// Runs the CPU's ops on the timeline, between the probe's hooks.
class Deferrer {
 public:
  Deferrer(Ops& cpu, Timeline& timeline) : cpu_(cpu), timeline_(timeline), probe_(timeline.probe) {}

  void operator()(const Context& context, const Op& op) const {
    if (timeline_.capture == nullptr) ++probe_.eager_ops;
    if (std::holds_alternative<GatherRowsArgs>(op)) ++probe_.gathers;
    if (const auto* sample = std::get_if<SampleArgs>(&op)) {
      timeline_.do_at_once([args = *sample] {
        std::fill_n(args.results, args.logits.rows, SampleResult{.chosen = {.token = kNoToken}});
      });
    }
    timeline_.push([this, context, op] {
      call(probe_.before_moe, op);
      call(probe_.before_sample, op);
      cpu_.run(context, op);
      call(probe_.after_look_up, op);
    });
  }

 private:
  template <typename Args>
  void call(const std::function<void(const Args&)>& hook, const Op& op) const {
    if (!timeline_.has_had_step) return;
    if (const auto* args = std::get_if<Args>(&op); args != nullptr && hook) hook(*args);
  }

  Ops& cpu_;
  Timeline& timeline_;
  DeviceProbe& probe_;
};

class LateHostLink final : public HostLink {
 public:
  LateHostLink(std::unique_ptr<HostLink> cpu, DeviceProbe& probe)
      : cpu_(std::move(cpu)), probe_(probe) {}

  /// A few pages of a tiny model.
  Portions portions() const override { return {.pin_bytes = 1 << 16, .copy_bytes = 1 << 14}; }

  Pinned pin(std::size_t bytes) override {
    if (probe_.before_pin) probe_.before_pin();
    return cpu_->pin(bytes);
  }
  void to_host(std::span<const StridedCopy> copies) override {
    for (const StridedCopy& copy : copies) std::memset(copy.host, kPoison, copy.rows * copy.width);
    if (probe_.during_save) probe_.during_save();
    cpu_->to_host(copies);
  }
  void to_device(std::span<const StridedCopy> copies) override {
    for (const StridedCopy& copy : copies) {
      for (std::size_t row = 0; row < copy.rows; ++row) {
        std::memset(copy.device + row * copy.pitch, kPoison, copy.width);
      }
    }
    if (probe_.during_load) probe_.during_load();
    cpu_->to_device(copies);
  }

 private:
  std::unique_ptr<HostLink> cpu_;
  DeviceProbe& probe_;
};

class DeferredDevice final : public Device {
 public:
  explicit DeferredDevice(DeviceProbe& probe) : timeline_{.probe = probe} {}

  const Planner& planner() const override { return planner_; }
  std::string description() const override { return "a deferred CPU"; }
  MemoryStatus memory() const override { return cpu_->memory(); }
  void attach_thread() override {}

  Buffer allocate(std::size_t bytes) override {
    timeline_.forbid_in_capture("an allocation");
    ++timeline_.probe.allocations;
    Buffer buffer = cpu_->allocate(bytes);
    std::memset(buffer.get(), kPoison, bytes);
    return buffer;
  }
  Buffer allocate_host(std::size_t bytes) override {
    Buffer buffer = allocate(bytes);
    timeline_.pinned.insert(buffer.get());
    return buffer;
  }

  std::unique_ptr<Stream> create_stream() override {
    return std::make_unique<DeferredStream>(timeline_);
  }
  std::unique_ptr<Stream> create_side_stream() override { return create_stream(); }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> /*local*/,
                                             const MeshOptions& /*options*/) override {
    fail("a deferred device serves one rank");
  }
  std::unique_ptr<Event> create_event() override {
    return std::make_unique<DeferredEvent>(timeline_);
  }
  std::unique_ptr<HostLink> create_host_link() override {
    return std::make_unique<LateHostLink>(cpu_->create_host_link(), timeline_.probe);
  }
  Ops& ops() override { return ops_; }

 private:
  std::unique_ptr<Device> cpu_ = create_cpu_device();
  DeferredPlanner planner_;
  Timeline timeline_;
  WatchedDevice ops_{*cpu_, Deferrer(cpu_->ops(), timeline_)};
};

}  // namespace

std::unique_ptr<Device> create_deferred_device(DeviceProbe& probe) {
  return std::make_unique<DeferredDevice>(probe);
}

}  // namespace sailfin
