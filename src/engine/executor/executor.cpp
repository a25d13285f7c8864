#include "engine/executor/executor.h"

#include <algorithm>
#include <exception>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/patience.h"
#include "distributed/secret.h"
#include "engine/executor/cluster_fingerprint.h"
#include "engine/executor/wire.h"

namespace sailfin {
namespace {

constexpr int kLeader = 0;
/// In place of the DP rank that a command starts with.
constexpr int kCall = -1;

}  // namespace

Executor::Executor(const ModelSource& model, const Settings& settings,
                   std::vector<PlacedDevice> devices,
                   std::function<void(const std::string& reason)> on_failure,
                   std::function<void(int replica)> on_progress)
    : settings_(settings),
      vocab_size_(model.config.vocab_size),
      on_failure_(std::move(on_failure)),
      on_progress_(std::move(on_progress)),
      results_(settings.layout.replicas),
      progress_(settings.layout.ranks()),
      local_(model, settings, std::move(devices),
             {.on_result = [this](RankResult result) { deliver(std::move(result)); },
              .on_progress = [this](const HostProgress& progress) { deliver(progress); },
              .on_failure = [this](const std::string& reason) { fail(reason); }}) {
  try {
    if (settings.layout.nodes > 1) join_cluster(model);
    start_ranks();
  } catch (const std::exception& error) {
    fail(error.what());
    stop();
    throw Error(*failure_);
  }
}

Executor::~Executor() { stop(); }

void Executor::launch(int replica, std::vector<StepOrder> orders) {
  int dp_rank = replica * settings_.layout.dp_size;
  for (StepOrder& order : orders) {
    command(dp_rank++, {.kind = RankCommand::Kind::kLaunch, .order = std::move(order)});
  }
}

void Executor::sample(int replica, int dp_rank, StepMasks masks) {
  command(replica * settings_.layout.dp_size + dp_rank,
          {.kind = RankCommand::Kind::kSample, .masks = std::move(masks)});
}

std::vector<RankResult> Executor::finish(int replica) {
  const Layout& layout = settings_.layout;
  for (int dp_rank = 0; dp_rank < layout.dp_size; ++dp_rank)
    command(replica * layout.dp_size + dp_rank, {.kind = RankCommand::Kind::kFinish});

  std::vector<RankResult>& results = results_[replica];
  std::unique_lock lock(mutex_);
  const bool has_ended = Patience(settings_.patience).wait(changed_, lock, [&] {
    return failure_ || std::ssize(results) == layout.ranks_in_replica();
  });
  if (failure_) throw Error(*failure_);
  if (!has_ended) {
    sailfin::fail(
        "a step has not ended after {} s; if steps take that long, raise --watchdog-timeout",
        std::chrono::duration<double>(settings_.patience).count());
  }
  std::ranges::sort(results, {}, &RankResult::rank);
  return std::exchange(results, {});
}

void Executor::transfer(int replica, int dp_rank, Transfers transfers) {
  command(replica * settings_.layout.dp_size + dp_rank,
          {.kind = RankCommand::Kind::kTransfer, .transfers = std::move(transfers)});
}

void Executor::load_lora(int replica, int dp_rank, int slot, const PackedLora& packed) {
  const Layout& layout = settings_.layout;
  const int group = replica * layout.dp_size + dp_rank;
  for (int tp_rank = 0; tp_rank < layout.tp_size; ++tp_rank) {
    const int node = layout.node_of(group * layout.tp_size + tp_rank);
    for (const auto& piece : packed.pieces[tp_rank]) {
      RankCommand load = {.kind = RankCommand::Kind::kLoadLora, .lora = {tp_rank, slot, piece}};
      node == kLeader ? local_.post(group, std::move(load))
                      : cluster_->send(node, encode(group, load));
    }
  }
}

HostProgress Executor::host_progress(int replica, int dp_rank) {
  const Layout& layout = settings_.layout;
  const int first = (replica * layout.dp_size + dp_rank) * layout.tp_size;
  const std::lock_guard lock(mutex_);
  HostProgress all = progress_[first];
  for (const HostProgress& own : std::span(progress_).subspan(first + 1, layout.tp_size - 1)) {
    all.pages = {.pinned = std::min(all.pages.pinned, own.pages.pinned),
                 .saved = std::min(all.pages.saved, own.pages.saved),
                 .loaded = std::min(all.pages.loaded, own.pages.loaded)};
    all.save_seconds += own.save_seconds;
    all.load_seconds += own.load_seconds;
  }
  return all;
}

std::future<std::string> Executor::call(int node, std::string request) {
  NodeCall call = {.bytes = std::move(request)};
  std::future<std::string> answer = calls_.open(call);
  send(node, encode(kCall, call));
  return answer;
}

void Executor::follow(const NodeService& service) {
  const auto answer = [this](const NodeCall& it) { send(kLeader, encode(AnswerKind::kCall, it)); };
  const std::jthread server(
      [&](const std::stop_token& stop) { calls_.serve(service, answer, stop); });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return failure_ || is_dismissed_; });
  if (failure_) throw Error(*failure_);
}

void Executor::fail(const std::string& reason) {
  if (!note_failure(reason)) return;
  const std::lock_guard lock(mutex_);
  if (cluster_) cluster_->fail(reason);
}

void Executor::join_cluster(const ModelSource& model) {
  const Layout& layout = settings_.layout;
  const LeaderAddress leader = leader_address(model.options);
  auto cluster = std::make_unique<Cluster>(
      ClusterOptions{.nodes = layout.nodes,
                     .node = layout.node,
                     .leader_address = leader.host,
                     .leader_port = leader.port,
                     .fingerprint = cluster_fingerprint(model, settings_),
                     .secret = read_shared_secret(model.options.kv_transfer_secret_file)},
      ClusterHandlers{
          .on_message = [this](int /*node*/, const std::string& message) { receive(message); },
          .on_failure = [this](const std::string& reason) { note_failure(reason); },
          .on_dismissal =
              [this] {
                const std::lock_guard lock(mutex_);
                is_dismissed_ = true;
                changed_.notify_all();
              }});
  const std::lock_guard lock(mutex_);
  cluster_ = std::move(cluster);
}

void Executor::start_ranks() {
  const Layout& layout = settings_.layout;
  // Gives what every node said, once all have.
  const auto exchange = [&](std::string_view topic, const std::string& own) {
    if (!cluster_) return std::vector{own};
    cluster_->set(fmt::format("{}/{}", topic, layout.node), own);
    std::vector<std::string> all(layout.nodes);
    for (int node = 0; node < layout.nodes; ++node) {
      all[node] = cluster_->get(fmt::format("{}/{}", topic, node));
    }
    return all;
  };

  const NodeReport own = local_.load(cluster_.get());
  summary_.cache = own.cache;
  summary_.host_pages = own.host_pages;
  for (const std::string& message : exchange("loaded", encode(own))) {
    const auto report = decode<NodeReport>(message);
    summary_.cache = std::ranges::min(summary_.cache, report.cache, {}, &CachePlan::blocks);
    summary_.host_pages = std::min(summary_.host_pages, report.host_pages);
    summary_.ranks.insert(summary_.ranks.end(), report.ranks.begin(), report.ranks.end());
  }
  local_.start(summary_.cache.blocks, summary_.host_pages);
  exchange("ready", "");
}

void Executor::command(int dp_rank, RankCommand command) {
  const Layout& layout = settings_.layout;
  const int last_node = layout.node_of((dp_rank + 1) * layout.tp_size - 1);
  if (last_node != kLeader) {
    const std::string message = encode(dp_rank, command);
    for (int node = std::max(layout.node_of(dp_rank * layout.tp_size), 1); node <= last_node;
         ++node) {
      cluster_->send(node, message);
    }
  }
  local_.post(dp_rank, std::move(command));
}

void Executor::receive(const std::string& message) {
  try {
    if (settings_.layout.node == kLeader) {
      const AnswerKind kind = decode<AnswerKind>(message);
      const std::string_view answer = std::string_view(message).substr(sizeof(kind));
      if (kind == AnswerKind::kCall) return calls_.settle(decode<NodeCall>(answer));
      return kind == AnswerKind::kRankResult ? deliver(decode<RankResult>(answer))
                                             : deliver(decode<HostProgress>(answer));
    }
    if (decode<int>(message) == kCall) {
      return calls_.queue(decode<NodeCall>(std::string_view(message).substr(sizeof(kCall))));
    }
    WireReader read(message);
    int dp_rank = 0;
    RankCommand command;
    read(dp_rank, command);
    local_.post(dp_rank, std::move(command));
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void Executor::send(int node, std::string message) {
  const std::lock_guard lock(mutex_);
  if (cluster_) cluster_->send(node, std::move(message));
}

void Executor::deliver(RankResult result) {
  const std::lock_guard lock(mutex_);
  if (settings_.layout.node != kLeader) {
    if (cluster_) cluster_->send(kLeader, encode(AnswerKind::kRankResult, result));
    return;
  }
  std::vector<RankResult>& results = results_.at(result.rank / settings_.layout.ranks_in_replica());
  results.push_back(std::move(result));
  if (std::ssize(results) == settings_.layout.ranks_in_replica()) changed_.notify_all();
}

void Executor::deliver(const HostProgress& progress) {
  {
    const std::lock_guard lock(mutex_);
    if (settings_.layout.node != kLeader) {
      if (cluster_) cluster_->send(kLeader, encode(AnswerKind::kHostProgress, progress));
      return;
    }
    progress_.at(progress.rank) = progress;
  }
  if (on_progress_) on_progress_(progress.rank / settings_.layout.ranks_in_replica());
}

bool Executor::note_failure(const std::string& reason) {
  {
    const std::lock_guard lock(mutex_);
    if (failure_) return false;
    failure_ = reason;
  }
  on_failure_(reason);
  calls_.close(reason);
  changed_.notify_all();
  local_.abort();
  return true;
}

void Executor::stop() {
  std::unique_ptr<Cluster> cluster;
  {
    const std::lock_guard lock(mutex_);
    cluster = std::move(cluster_);
  }
  cluster.reset();
  local_.abort();
}

}  // namespace sailfin
