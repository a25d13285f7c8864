#include "engine/request/mask_pool.h"

#include <algorithm>
#include <exception>
#include <system_error>
#include <utility>

namespace sailfin {
namespace {

constexpr std::size_t kMostThreads = 64;

int most_threads_per_grammar() {
  static const int kThreads = std::clamp<int>(std::thread::hardware_concurrency() / 2, 2, 8);
  return kThreads;
}

}  // namespace

MaskPool::~MaskPool() {
  {
    const std::lock_guard lock(mutex_);
    shutdown_.request_stop();
  }
  has_work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void MaskPool::start(const std::shared_ptr<MaskJob>& job) {
  const std::lock_guard lock(mutex_);
  job->stage = MaskJob::Stage::kUnderWay;
  queue_.push_back({job, Clock::now()});
  Load& load = loads_[job->grammar];
  if (++load.queued + load.running > most_threads_per_grammar()) return;
  has_work_.notify_one();
  if (threads_.size() >= std::min(++demand_, kMostThreads)) return;
  try {
    threads_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    if (threads_.empty()) throw;
  }
}

bool MaskPool::wait_for(std::span<MaskJob* const> jobs, Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return has_result_.wait_until(lock, deadline, [&jobs] {
    while (!jobs.empty() && jobs.front()->stage == MaskJob::Stage::kDone) jobs = jobs.subspan(1);
    return jobs.empty();
  });
}

bool MaskPool::call_when_done(MaskJob& job, std::function<void()> on_done) {
  const std::lock_guard lock(mutex_);
  if (job.stage == MaskJob::Stage::kDone) return false;
  job.on_done = std::move(on_done);
  return true;
}

void MaskPool::work() {
  const auto may_run = [this](const Queued& queued) {
    return loads_[queued.job->grammar].running < most_threads_per_grammar();
  };
  std::unique_lock lock(mutex_);
  while (!shutdown_.stop_requested()) {
    const auto next = std::ranges::find_if(queue_, may_run);
    if (next == queue_.end()) {
      has_work_.wait(lock);
      continue;
    }
    auto [job, since] = std::move(*next);
    queue_.erase(next);
    Load& load = loads_[job->grammar];
    --load.queued;
    ++load.running;

    lock.unlock();
    run(*job);
    job->duration = Clock::now() - since;
    lock.lock();

    if (--load.running + load.queued < most_threads_per_grammar()) --demand_;
    if (load.running + load.queued == 0) loads_.erase(job->grammar);
    job->stage = MaskJob::Stage::kDone;
    has_result_.notify_all();
    const std::function<void()> on_done = std::exchange(job->on_done, nullptr);

    lock.unlock();
    if (on_done) on_done();
    job.reset();  // It may be the last to hold a large grammar.
    lock.lock();
  }
}

void MaskPool::run(MaskJob& job) try {
  const std::stop_callback on_shutdown(shutdown_.get_token(), [&job] { job.stop.request_stop(); });
  job.matcher.fill(job.reply, job.masks, job.stop.get_token(), job.drafts);
} catch (const Error& error) {
  job.fault = {std::string("constraint cannot be followed: ") + error.what(), "constraint"};
} catch (const std::exception& error) {
  job.fault = {error.what()};
}

}  // namespace sailfin
