#include "engine/executor/local_ranks.h"

#include <algorithm>
#include <exception>
#include <map>
#include <utility>

#include "backends/cpu/host.h"
#include "backends/cpu/kernels.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/draft/model_drafter.h"
#include "engine/memory/host_tier_plan.h"
#include "engine/memory/memory_forecast.h"

namespace sailfin {

LocalRanks::LocalRanks(const ModelSource& model, const Settings& settings,
                       std::vector<PlacedDevice> devices, Handlers handlers)
    : model_(model), settings_(settings), handlers_(std::move(handlers)), ranks_(devices.size()) {
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    Rank& rank = ranks_[index];
    rank.number = static_cast<int>(settings.layout.local_ranks().first + index);
    rank.device = std::move(devices[index]);
    rank.thread.emplace();
    // The ranks would all say the same.
    if (index > 0) rank.thread->post(log_only_errors_on_this_thread);
  }
}

std::future<void> LocalRanks::Rank::post(std::function<void()> task) {
  return thread->post([this, task = std::move(task)] {
    device.device->attach_thread();
    task();
  });
}

LocalRanks::~LocalRanks() {
  abort();
  // Ranks read each other's memory, so none may free any while another still runs.
  for (Rank& rank : ranks_) {
    rank.thread.reset();
    if (rank.runner) rank.runner->drain();
  }
  for (Rank& rank : ranks_) rank.host_cache.reset();
  for (Rank& rank : ranks_) rank.runner.reset();
  for (Rank& rank : ranks_) rank.mesh.reset();
}

NodeReport LocalRanks::load(Rendezvous* rendezvous) {
  const ModelSpec& config = model_.config;
  on_each([&](Rank& rank) {
    rank.tensors = model_.open_weights();
    rank.weights = Runner::count_weights(rank.device.device->planner(), config, *rank.tensors,
                                         settings_, partition_of(rank));
  });
  const std::vector<Sharers> processors = ranks_by_processor();
  std::vector<MemoryStatus> before;
  for (const Sharers& sharers : processors) {
    before.push_back(memory_of(sharers));
    check_room(sharers, before.back());
  }

  on_each([&](Rank& rank) {
    rank.runner.emplace(*rank.device.device, config, *rank.tensors, settings_, partition_of(rank));
  });
  closing_files_ = std::async(std::launch::async, [this] {
    for (Rank& rank : ranks_) rank.tensors.reset();
  });
  if (settings_.layout.ranks_in_replica() > 1) connect(rendezvous);

  std::vector<CachePlan> plans;
  for (std::size_t index = 0; index < processors.size(); ++index) {
    const Sharers& sharers = processors[index];
    plans.push_back(plan_cache(
        settings_, {cache_spec(), sharers.size()},
        {.device = settings_.device, .before = before[index], .after = memory_of(sharers)}));
  }
  NodeReport report = {.cache = std::ranges::min(plans, {}, &CachePlan::blocks)};
  report.host_pages =
      plan_host_pages(settings_, cache_spec(), report.cache.blocks, cpu::host_memory());
  for (const Rank& rank : ranks_) {
    report.ranks.push_back(
        {.weight_bytes = static_cast<std::int64_t>(rank.weights.bytes()),
         .local_experts = static_cast<int>(config.local_experts(partition_of(rank)))});
  }
  return report;
}

void LocalRanks::start(int blocks, int host_pages) {
  on_each([&](Rank& rank) { rank.runner->allocate_cache(blocks); });
  on_each([](Rank& rank) { rank.runner->capture_graphs(); });
  if (host_pages == 0) return;
  // Last, since pinning would hold up all the above.
  on_each([&](Rank& rank) {
    const auto on_failure = [this, &rank](const std::string& why) { report_failure(rank, why); };
    rank.host_cache.emplace(*rank.device.device, rank.runner->cache(), rank.number, host_pages,
                            HostCache::Handlers{handlers_.on_progress, on_failure});
  });
}

StepCost LocalRanks::step_cost() const {
  const Rank& rank = ranks_.front();
  return {model_.config, rank.weights.target,
          model_options(rank.device.device->planner(), settings_, partition_of(rank))};
}

std::optional<DraftPolicy> LocalRanks::draft_policy() const {
  const DraftSettings& draft = settings_.draft;
  if (draft.most_drafts == 0) return std::nullopt;
  const Rank& rank = ranks_.front();
  const ModelOptions options =
      model_options(rank.device.device->planner(), settings_, partition_of(rank));
  std::optional<StepCost> drafter;
  if (draft.source) {
    const ModelSpec& model = draft.source->spec().model;
    drafter.emplace(model, rank.weights.drafter, drafter_options(model, options));
  }
  return DraftPolicy(draft, step_cost(), drafter);
}

PageMap LocalRanks::page_map() const {
  std::vector<std::vector<CacheNeed>> needs(settings_.layout.tp_size);
  for (int rank = 0; rank < std::ssize(needs); ++rank) {
    needs[rank] = Runner::all_cache_needs(ranks_.front().device.device->planner(), model_.config,
                                          settings_, settings_.layout.partition_of(rank));
  }
  return PageMap::of(cache_spec(), needs);
}

NodePages LocalRanks::pages() const {
  const auto memory_of = [this](int number, PageId page) {
    const Rank* rank = settings_.layout.local_ranks().contains(number)
                           ? &ranks_[number - ranks_.front().number]
                           : nullptr;
    if (rank == nullptr || !rank->host_cache) fail("rank {} has no host tier on this node", number);
    return rank->host_cache->memory_of(page);
  };
  return {memory_of, settings_.device == DeviceKind::kCpu ? cpu::best_kernels().lanes : 0};
}

void LocalRanks::post(int dp_rank, RankCommand command) {
  const auto shared = std::make_shared<const RankCommand>(std::move(command));
  for (Rank& rank : ranks_) {
    if (rank.number / settings_.layout.tp_size != dp_rank) continue;
    if (shared->kind == RankCommand::Kind::kTransfer) {
      rank.host_cache->post(shared->transfers);
      continue;
    }
    if (shared->kind == RankCommand::Kind::kLoadLora &&
        shared->lora.tp_rank != partition_of(rank).tp_rank()) {
      continue;
    }
    if (rank.host_cache) rank.host_cache->note_step();
    rank.post([this, &rank, shared] { obey(rank, *shared); });
  }
}

void LocalRanks::abort() {
  const std::lock_guard lock(mutex_);
  is_aborted_ = true;
  for (const Rank& rank : ranks_) {
    if (rank.mesh) rank.mesh->abort();
  }
}

Partition LocalRanks::partition_of(const Rank& rank) const {
  return settings_.layout.partition_of(rank.number);
}

std::vector<LocalRanks::Sharers> LocalRanks::ranks_by_processor() {
  std::map<int, Sharers> by_index;
  for (Rank& rank : ranks_) by_index[rank.device.place.index].push_back(&rank);
  std::vector<Sharers> processors;
  processors.reserve(by_index.size());
  for (auto& [index, sharers] : by_index) processors.push_back(std::move(sharers));
  return processors;
}

void LocalRanks::on_each(const std::function<void(Rank&)>& task) {
  std::once_flag first;
  std::exception_ptr error;
  const auto run = [&](Rank& rank) {
    try {
      task(rank);
    } catch (...) {
      std::call_once(first, [&] { error = std::current_exception(); });
      abort();
    }
  };
  std::vector<std::future<void>> ends;
  ends.reserve(ranks_.size());
  for (Rank& rank : ranks_) ends.push_back(rank.post([&] { run(rank); }));
  for (const std::future<void>& end : ends) end.wait();
  if (error) std::rethrow_exception(error);
  for (std::future<void>& end : ends) end.get();
}

MemoryStatus LocalRanks::memory_of(const Sharers& sharers) {
  Rank& rank = *sharers.front();
  MemoryStatus status;
  rank.post([&] { status = rank.device.device->memory(); }).get();
  return status;
}

/// Throws Error before any weight is read if the steps cannot fit beside them.
void LocalRanks::check_room(const Sharers& sharers, const MemoryStatus& memory) const {
  std::vector<PlannedRank> planned;
  for (const Rank* rank : sharers) {
    planned.push_back({&rank->device.device->planner(), rank->number, rank->weights.bytes()});
  }
  sailfin::check_room(planned, model_.config, settings_, memory);
}

void LocalRanks::connect(Rendezvous* rendezvous) {
  const Layout& layout = settings_.layout;
  const auto replica_of = [&](const Rank& rank) { return rank.number / layout.ranks_in_replica(); };
  for (int replica = replica_of(ranks_.front()); replica <= replica_of(ranks_.back()); ++replica) {
    std::vector<Rank*> members;
    std::vector<Device*> devices;
    for (Rank& rank : ranks_) {
      if (replica_of(rank) != replica) continue;
      members.push_back(&rank);
      devices.push_back(rank.device.device.get());
    }
    MeshOptions options = mesh_options(model_.config, settings_, members.front()->number);
    if (std::ssize(members) < options.ranks()) options.rendezvous = rendezvous;
    devices.front()->attach_thread();
    std::vector<std::unique_ptr<Mesh>> meshes = devices.front()->connect(devices, options);
    const std::lock_guard lock(mutex_);
    for (std::size_t index = 0; index < members.size(); ++index) {
      members[index]->mesh = std::move(meshes[index]);
      members[index]->runner->join(*members[index]->mesh);
      if (is_aborted_) members[index]->mesh->abort();
    }
  }
  log_info("The ranks communicate over {}", ranks_.front().mesh->transport());
}

void LocalRanks::obey(Rank& rank, const RankCommand& command) {
  if (is_aborted_) return;
  try {
    if (command.kind == RankCommand::Kind::kLaunch) return rank.runner->launch(command.order);
    if (command.kind == RankCommand::Kind::kSample) return rank.runner->sample(command.masks);
    if (command.kind == RankCommand::Kind::kLoadLora) {
      return rank.runner->load_lora(command.lora.slot, *command.lora.piece);
    }
    const auto [samples, alternatives, newest] = rank.runner->finish();
    handlers_.on_result({.rank = rank.number,
                         .host_wait_seconds = rank.runner->host_wait().count(),
                         .samples = {samples.begin(), samples.end()},
                         .alternatives = {alternatives.begin(), alternatives.end()},
                         .newest = {newest.begin(), newest.end()}});
  } catch (const std::exception& error) {
    report_failure(rank, error.what());
  }
}

void LocalRanks::report_failure(const Rank& rank, const std::string& reason) {
  if (is_aborted_) return;
  handlers_.on_failure(
      settings_.layout.ranks() == 1 ? reason : fmt::format("rank {}: {}", rank.number, reason));
}

}  // namespace sailfin
