#include "server/fleet/carrier.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

using Moves = std::span<const ExtentMove>;

/// Up to `most` shares of about equal bytes, each of which is worth a thread and a connection.
std::vector<Moves> shares_of(Moves moves, int most) {
  constexpr std::int64_t kLeastBytes = std::int64_t{8} << 20;
  std::int64_t left = 0;
  for (const ExtentMove& move : moves) left += move.to.bytes;
  std::vector<Moves> shares;
  for (auto count = std::clamp<std::int64_t>(left / kLeastBytes, 1, most); !moves.empty();
       --count) {
    std::size_t taken = 0;
    for (const std::int64_t rest = left - left / count; taken < moves.size() && left > rest;) {
      left -= moves[taken++].to.bytes;
    }
    shares.push_back(moves.first(taken));
    moves = moves.subspan(taken);
  }
  return shares;
}

using Task = std::function<void(const std::stop_token&)>;

/// Gives each a thread, and waits for all. The first that fails stops the others, and is thrown.
void run_together(const std::vector<Task>& tasks, const std::stop_token& stop) {
  std::stop_source ending;
  const std::stop_callback forward(stop, [&] { ending.request_stop(); });
  std::once_flag first;
  std::exception_ptr error;
  const auto run = [&](const Task& task) {
    try {
      task(ending.get_token());
    } catch (...) {
      std::call_once(first, [&] { error = std::current_exception(); });
      ending.request_stop();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(tasks.size());
    for (const Task& task : tasks) threads.emplace_back(run, std::cref(task));
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace

WaitLimit Carrier::limit_for(const std::stop_token& stop) const {
  constexpr std::chrono::duration<double> kMostSilence(10);
  return {std::min(config_.lease, kMostSilence), stop};
}

Session Carrier::call(const NodeAddress& node, Purpose purpose, const std::stop_token& stop) const {
  const WaitLimit limit = limit_for(stop);
  Session session(Channel::connect_to(node.address, node.port, limit), Session::End::kCaller,
                  signer_, limit);
  session.send(purpose);
  return session;
}

void Carrier::send(Session& session) const {
  const auto order = session.receive<Order>();
  Runs runs;
  std::unique_ptr<UcxLink> link;
  try {
    if (order.lanes != pages_.lanes) {
      fail("its CPU has vectors of another width, and so orders keys otherwise");
    }
    for (const Extent& extent : order.extents) runs.push_back(memory_of(extent));
    if (!order.ucx_address.empty()) link = link_beside(session.channel());
    if (link) link->connect(order.ucx_address);
  } catch (const Error& error) {
    return session.send(Consent{.refusal = error.what()});
  }
  session.send(Consent{.ucx_address = link ? link->address() : ""});
  send_runs(runs, session, std::move(link));
}

Traffic Carrier::fetch(const Fetch& fetch, const std::stop_token& stop) const {
  std::mutex mutex;
  Traffic traffic;
  std::vector<Task> tasks;
  for (const Haul& haul : fetch.hauls) {
    for (const Moves share : shares_of(haul.moves, config_.streams)) {
      tasks.emplace_back([&, share](const std::stop_token& ending) {
        const Traffic own = stream(haul.source, share, ending);
        const std::lock_guard lock(mutex);
        traffic.add(own);
      });
    }
  }
  run_together(tasks, stop);

  tasks.clear();
  for (const Moves share : shares_of(fetch.copied, config_.streams)) {
    tasks.emplace_back([this, share](const std::stop_token& /*ending*/) {
      for (const auto& [from, to] : share) {
        std::memcpy(memory_of(to).data(), memory_of(from).data(), to.bytes);
      }
    });
  }
  run_together(tasks, stop);
  return traffic;
}

std::span<std::byte> Carrier::memory_of(const Extent& extent) const {
  const std::span page = pages_.memory_of(extent.rank, extent.page);
  if (extent.offset < 0 || extent.bytes < 0 || extent.bytes > std::ssize(page) - extent.offset) {
    fail("a page has no {} bytes from {} on", extent.bytes, extent.offset);
  }
  return page.subspan(extent.offset, extent.bytes);
}

std::unique_ptr<UcxLink> Carrier::link_beside(const Channel& channel) const {
  if (!config_.ucx) return nullptr;
  // UCX listens at both ends, which only the configured address may do.
  const std::string own = channel.address().first;
  if (own == config_.address || (is_loopback(own) && is_loopback(config_.address))) {
    return config_.ucx->open_link();
  }
  static std::once_flag once;
  std::call_once(once, [&] {
    log_warning("Pages come to {} by plain TCP; for UCX, set VLLM_NIXL_SIDE_CHANNEL_HOST to that",
                own);
  });
  return nullptr;
}

Traffic Carrier::stream(const NodeAddress& source, Moves moves, const std::stop_token& stop) const {
  Session session = call(source, Purpose::kStream, stop);
  std::unique_ptr<UcxLink> link = link_beside(session.channel());
  Order order = {.lanes = pages_.lanes, .ucx_address = link ? link->address() : ""};
  Runs runs;
  std::int64_t bytes = 0;
  for (const auto& [from, to] : moves) {
    order.extents.push_back(from);
    runs.push_back(memory_of(to));
    bytes += to.bytes;
  }
  session.send(order);
  const auto consent = session.receive<Consent>();
  if (!consent.refusal.empty()) fail("that server refuses: {}", consent.refusal);
  if (consent.ucx_address.empty()) link.reset();
  if (link) link->connect(consent.ucx_address);
  const Traffic traffic = link ? Traffic{.ucx = bytes} : Traffic{.tcp = bytes};
  receive_runs(runs, session, std::move(link));
  return traffic;
}

}  // namespace sailfin
