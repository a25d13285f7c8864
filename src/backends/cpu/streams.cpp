#include "backends/cpu/streams.h"

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <exception>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "core/error.h"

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
  ~SideStream() override {
    {
      const std::lock_guard lock(mutex_);
      is_closing_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

  void queue(Work work) override { push({.work = std::move(work)}); }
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
  /// One of the two.
  struct Entry {
    Work work;
    std::optional<std::promise<void>> point;
  };

  Point mark() {
    std::promise<void> promise;
    Point point = promise.get_future();
    push({.point = std::move(promise)});
    return point;
  }

  void push(Entry entry) {
    {
      const std::lock_guard lock(mutex_);
      entries_.push_back(std::move(entry));
    }
    changed_.notify_one();
  }

  std::optional<Entry> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closing_ || !entries_.empty(); });
    if (entries_.empty()) return std::nullopt;
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    return entry;
  }

  void serve() {
    // The device's pool runs one loop at a time, so using it would hold up the other stream.
    ThreadPool pool(1);
    std::exception_ptr error;
    while (std::optional<Entry> entry = pop()) {
      if (entry->point) {
        error ? entry->point->set_exception(error) : entry->point->set_value();
        continue;
      }
      try {
        if (!error) entry->work(pool);
      } catch (...) {
        error = std::current_exception();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  bool is_closing_ = false;
  std::thread thread_{[this] { serve(); }};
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
