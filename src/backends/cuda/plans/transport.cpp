#include "backends/cuda/plans/transport.h"

#include "core/error.h"

namespace sailfin::cuda {
namespace {

std::optional<std::string> what_bars_peer_memory(const GroupFacts& facts, int most_peers) {
  if (facts.spans_nodes) return "they are on several nodes";
  if (facts.allowed == PeerUse::kNone) return "NCCL_P2P_DISABLE or NCCL_P2P_LEVEL says so";
  if (facts.allowed == PeerUse::kByNcclAlone) return "--disable-custom-all-reduce says so";
  if (facts.size > most_peers) return fmt::format("peer memory joins at most {}", most_peers);
  if (facts.access == PeerAccess::kAbsent) return "their GPUs cannot reach each other's memory";
  if (facts.access == PeerAccess::kBroken) return "their GPUs lose data in each other's memory";
  return std::nullopt;
}

}  // namespace

Transport choose_transport(const GroupFacts& facts, int most_peers) {
  Transport transport = {.why_nccl = what_bars_peer_memory(facts, most_peers),
                         .keeps_nccl_off_peers = facts.allowed == PeerUse::kNone ||
                                                 facts.access == PeerAccess::kBroken};
  // Two values have one sum in either order.
  const bool needs_fixed_order = facts.is_deterministic && facts.size > 2;
  if (transport.why_nccl && needs_fixed_order) {
    fail(
        "--deterministic cannot hold for {} ranks that add up over NCCL, whose order depends on "
        "the batch, and they need NCCL because {}; keep the ranks that share a model on one node "
        "with peer memory, or use 2",
        facts.size, *transport.why_nccl);
  }
  // Our kernels send from all to all at once, which crowds a PCIe bus more than NCCL's rings do.
  // That is only slower, so it gives way to what NCCL cannot do: the last is to share a GPU.
  const bool needs_peer_memory = needs_fixed_order || facts.compresses || facts.gpus < facts.size;
  if (!transport.why_nccl && facts.gpus > 2 && !facts.has_nvlink && !needs_peer_memory) {
    transport.why_nccl = "they are on more than two GPUs, and NVML reports no NVLink between some";
  }
  return transport;
}

}  // namespace sailfin::cuda
