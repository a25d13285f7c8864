#include "backends/cpu/streams.h"

#include <chrono>
#include <cstring>
#include <exception>
#include <future>
#include <utility>

#include "core/error.h"
#include "core/worker_thread.h"

namespace sailfin::cpu {
namespace {

/// A point in a side stream. Without a state, it stands for one that has been passed.
using Point = std::shared_future<void>;

void wait_for(const Point& point) {
  if (point.valid()) point.get();
}

struct CpuEvent final : Event {
  void wait() override { wait_for(point); }
  bool is_done() const override {
    return !point.valid() || point.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  Point point;
};

Point& point_of(Event& event) { return static_cast<CpuEvent&>(event).point; }

class DirectStream final : public CpuStream {
 public:
  explicit DirectStream(ThreadPool& pool) : pool_(pool) {}

  void queue(Work work) override { work(pool_); }
  void copy(void* target, const void* source, std::size_t bytes) override {
    if (bytes > 0) std::memcpy(target, source, bytes);
  }
  void zero(void* target, std::size_t bytes) override {
    if (bytes > 0) std::memset(target, 0, bytes);
  }
  void record(Event& event) override { point_of(event) = {}; }
  void wait(Event& event) override { event.wait(); }
  void synchronize() override {}

 private:
  ThreadPool& pool_;
};

class SideStream final : public CpuStream {
 public:
  void queue(Work work) override {
    thread_.post([this, work = std::move(work)] {
      try {
        if (!error_) work(pool_);
      } catch (...) {
        error_ = std::current_exception();
      }
    });
  }
  void copy(void* /*target*/, const void* /*source*/, std::size_t /*bytes*/) override {
    fail("a side stream takes collectives and events, not copies");
  }
  void zero(void* /*target*/, std::size_t /*bytes*/) override {
    fail("a side stream takes collectives and events, and cannot clear memory");
  }
  void record(Event& event) override { point_of(event) = mark(); }
  void wait(Event& event) override {
    const Point& point = point_of(event);
    if (point.valid()) queue([point](ThreadPool& /*pool*/) { point.get(); });
  }
  void synchronize() override { wait_for(mark()); }

 private:
  Point mark() {
    return thread_.post([this] {
      if (error_) std::rethrow_exception(error_);
    });
  }

  /// The device's pool runs one loop at a time, so using it would hold up the other stream.
  ThreadPool pool_{1};
  /// The first one. No work runs after it, and every later point throws it.
  std::exception_ptr error_;
  WorkerThread thread_;
};

}  // namespace

std::unique_ptr<Graph> CpuStream::capture(const std::function<void()>& /*work*/) {
  fail("the CPU runs each op at once, and has no graphs to capture");
}

void CpuStream::replay(Graph& /*graph*/) {
  fail("the CPU runs each op at once, and has no graphs to replay");
}

std::unique_ptr<Stream> create_stream(ThreadPool& pool) {
  return std::make_unique<DirectStream>(pool);
}

std::unique_ptr<Stream> create_side_stream() { return std::make_unique<SideStream>(); }

std::unique_ptr<Event> create_event() { return std::make_unique<CpuEvent>(); }

}  // namespace sailfin::cpu
