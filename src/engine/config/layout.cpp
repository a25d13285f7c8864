#include "engine/config/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string_view>

#include "core/error.h"
#include "core/log.h"
#include "core/parse_number.h"

namespace sailfin {
namespace {

constexpr int kMostRanks = 1024;
/// The largest --tensor-parallel-size that a refusal suggests.
constexpr int kLargestSuggestion = 64;

int ranks_of(const EngineOptions& options) {
  return options.tensor_parallel_size * options.data_parallel_size;
}

void check_sizes(const EngineOptions& options) {
  const std::int64_t ranks =
      std::int64_t{options.tensor_parallel_size} * options.data_parallel_size;
  if (std::min(options.tensor_parallel_size, options.data_parallel_size) < 1 ||
      ranks > kMostRanks) {
    fail("--tensor-parallel-size {} times --data-parallel-size {} must be from 1 to {} ranks",
         options.tensor_parallel_size, options.data_parallel_size, kMostRanks);
  }
  if (options.nnodes < 1 || ranks % options.nnodes != 0) {
    fail(
        "--nnodes is {}, but --tensor-parallel-size times --data-parallel-size is {}, which counts "
        "the ranks of all nodes; make it a multiple of --nnodes",
        options.nnodes, ranks);
  }
  if (options.node_rank < 0 || options.node_rank >= options.nnodes) {
    fail("--node-rank is {}, but with --nnodes {} it must be from 0 to {}", options.node_rank,
         options.nnodes, options.nnodes - 1);
  }
}

Layout layout_for(const EngineOptions& options, const ModelSpec& config, int tensor_size) {
  Layout layout = {.replicas = options.data_parallel_size,
                   .tp_size = tensor_size,
                   .is_expert_parallel = options.enable_expert_parallel && config.has_experts(),
                   .nodes = options.nnodes,
                   .node = static_cast<int>(options.node_rank)};
  if (options.enable_dp_attention) std::swap(layout.dp_size, layout.tp_size);
  if (layout.is_expert_parallel) layout.dp_size *= std::exchange(layout.replicas, 1);
  if (!config.has_experts()) layout.replicas *= std::exchange(layout.dp_size, 1);
  return layout;
}

[[noreturn]] void refuse(const EngineOptions& options, const ModelSpec& config,
                         const std::string& reason) {
  const auto works = [&](const EngineOptions& trial, int size) {
    return !obstacle(config, layout_for(trial, config, size).partition_of(0));
  };
  std::vector<int> sizes;
  for (int size = 1; size <= kLargestSuggestion; ++size) {
    if (works(options, size)) sizes.push_back(size);
  }
  std::string advice = sizes.empty() ? "lower --data-parallel-size"
                                     : fmt::format("set --tensor-parallel-size to one of {}",
                                                   fmt::join(sizes, ", "));
  EngineOptions other = options;
  other.enable_dp_attention = true;
  if (works(other, options.tensor_parallel_size)) advice += ", or add --enable-dp-attention";
  other = options;
  other.enable_expert_parallel = false;
  if (works(other, options.tensor_parallel_size)) advice += ", or drop --enable-expert-parallel";
  fail("{}; {}", reason, advice);
}

}  // namespace

std::string Layout::description() const {
  std::string text =
      fmt::format("{} x {} x {} (replicas x DP ranks x TP ranks)", replicas, dp_size, tp_size);
  return is_expert_parallel ? text + " with whole experts" : text;
}

void check_layout_options(const EngineOptions& options) {
  check_sizes(options);
  device_indices(options);
  if (options.nnodes > 1) leader_address(options);
}

std::vector<int> device_indices(const EngineOptions& options) {
  const int count = ranks_of(options) / options.nnodes;
  std::vector<int> indices;
  if (options.devices.empty()) {
    indices.resize(count);
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }
  for (std::size_t start = 0; start <= options.devices.size();) {
    const std::size_t end = std::min(options.devices.find(',', start), options.devices.size());
    const auto index =
        parse_non_negative<int>(std::string_view(options.devices).substr(start, end - start));
    if (!index) fail("--devices is '{}'; list the numbers of GPUs, as in 0,1", options.devices);
    indices.push_back(*index);
    start = end + 1;
  }
  if (std::ssize(indices) != count) {
    fail(
        "--devices lists {}, but this node has {} (--tensor-parallel-size times "
        "--data-parallel-size, divided by --nnodes); list a GPU for each rank",
        indices.size(), count == 1 ? "1 rank" : fmt::format("{} ranks", count));
  }
  return indices;
}

LeaderAddress leader_address(const EngineOptions& options) {
  std::string host = options.master_addr;
  std::int64_t port = options.master_port;
  if (const std::string_view both = options.dist_init_addr; !both.empty()) {
    if (!host.empty()) fail("--dist-init-addr and --master-addr do not go together; leave one out");
    const std::size_t colon = both.rfind(':');
    const auto given = colon == std::string_view::npos
                           ? std::nullopt
                           : parse_non_negative<int>(both.substr(colon + 1));
    if (!given || colon == 0) fail("--dist-init-addr is '{}'; give HOST:PORT", both);
    host = both.substr(0, colon);
    port = *given;
  }
  if (host.empty()) fail("--nnodes is {}; give the first node's --master-addr", options.nnodes);
  if (port < 1 || port > UINT16_MAX) {
    fail("the port of --master-port or --dist-init-addr must be from 1 to 65535, not {}", port);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {host, static_cast<int>(port)};
}

Layout lay_out(const EngineOptions& options, const ModelSpec& config) {
  const Layout layout = layout_for(options, config, options.tensor_parallel_size);
  if (const auto reason = obstacle(config, layout.partition_of(0)))
    refuse(options, config, *reason);
  if (options.enable_expert_parallel && !config.has_experts()) {
    log_info("--enable-expert-parallel changes nothing: the model has no experts");
  }
  return layout;
}

}  // namespace sailfin
