// Behind an IOMMU, or a PCIe switch with ACS, a driver can offer peer access that drops the data.
// A collective would spin on that. So each seat first copies rows into each other's memory and out
// of it, with a kernel that waits for nobody, and the host compares them.

#include "backends/cuda/collectives/peer_survey.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <set>
#include <thread>
#include <tuple>
#include <utility>

#include "backends/cuda/check.h"
#include "backends/cuda/collectives/nvlink.h"
#include "backends/cuda/load_gate.h"
#include "backends/cuda/rows/rows.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

using Words = std::vector<std::uint32_t>;

constexpr int kRows = 16;
constexpr int kColumns = 1024;
constexpr int kWords = kRows * kColumns;
constexpr std::size_t kBytes = kWords * sizeof(std::uint32_t);
/// A copy takes microseconds, once it has its turn on the GPU.
constexpr std::chrono::seconds kPatience{10};

/// Returns false if GPU `from` cannot reach the memory of GPU `to`.
bool enable_access(int from, int to) {
  if (from == to) return true;
  int is_possible = 0;
  check(cudaDeviceCanAccessPeer(&is_possible, from, to), "asking about peer memory");
  if (is_possible == 0) return false;
  const OnGpu on_gpu(from);
  const LoadPermit permit;
  const cudaError_t status = cudaDeviceEnablePeerAccess(to, 0);
  if (status == cudaErrorPeerAccessAlreadyEnabled || status == cudaErrorTooManyPeers) {
    cudaGetLastError();
    return status == cudaErrorPeerAccessAlreadyEnabled;
  }
  check(status, "opening peer memory");
  return true;
}

/// Rows in a seat's memory, and a kernel's way to any such rows.
class Post {
 public:
  explicit Post(const Seat& seat) : seat_(seat) {}

  void write(const Words& words) {
    const OnGpu on_gpu(seat_.index);
    stream_.copy(rows_.get(), words.data(), kBytes);
    stream_.synchronize();
  }

  Words read() {
    const OnGpu on_gpu(seat_.index);
    Words words(kWords);
    stream_.copy(words.data(), rows_.get(), kBytes);
    stream_.synchronize();
    return words;
  }

  /// Returns false if the kernel does not end.
  bool copy(const Post& source, const Post& target) {
    const OnGpu on_gpu(seat_.index);
    std::array<std::int32_t, kRows> order{};
    std::iota(order.begin(), order.end(), 0);
    stream_.copy(order_.get(), order.data(), sizeof(order));
    launch_copy_rows({stream_.handle(), seat_.gpu},
                     {source.matrix(), kRows, view_of<std::int32_t>(order_)}, target.matrix());
    // Counted in naps, so that the time of a stopped process is not.
    constexpr std::chrono::microseconds kNap{100};
    for (auto naps = kPatience / kNap; naps > 0; --naps) {
      const cudaError_t status = cudaStreamQuery(stream_.handle());
      if (status != cudaErrorNotReady) {
        check(status, "copying rows");
        return true;
      }
      std::this_thread::sleep_for(kNap);
    }
    return false;
  }

 private:
  Matrix matrix() const { return {rows_.get(), DType::kFloat32, kRows, kColumns}; }

  Seat seat_;
  Buffer rows_ = allocate_device(kBytes);
  Buffer order_ = allocate_device(kRows * sizeof(std::int32_t));
  CudaStream stream_;
};

std::unique_ptr<Post> create_post(const Seat& seat) {
  const OnGpu on_gpu(seat.index);
  return std::make_unique<Post>(seat);
}

/// Whether each of the two can write to the other's memory, and read it.
bool data_arrives(const Seat& one, const Seat& other, const Tuning& tuning) {
  std::array posts = {create_post(one), create_post(other)};
  const bool loses_writes = tuning.get("lose_peer_writes", 0) != 0;
  std::uint32_t next_word = 1;
  const auto arrives = [&](Post& actor, Post& source, Post& target) {
    Words words(kWords);
    target.write(words);
    std::iota(words.begin(), words.end(), std::exchange(next_word, next_word + kWords));
    source.write(words);
    if (!actor.copy(source, loses_writes ? actor : target)) {
      // Freeing their memory would wait for the kernel.
      for (auto& post : posts) std::ignore = post.release();
      fail("a copy has not ended after {} s", kPatience.count());
    }
    return target.read() == words;
  };
  const auto reaches = [&](Post& own, Post& peer) {
    return arrives(own, own, peer) && arrives(own, peer, own);
  };
  return reaches(*posts[0], *posts[1]) && reaches(*posts[1], *posts[0]);
}

PeerAccess probe(std::span<const Seat> seats, const Tuning& tuning) try {
  // Access may end at a socket. NCCL would use what there is, so that is tried all the same.
  bool is_whole = true;
  for (std::size_t one = 0; one < seats.size(); ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      const int first = seats[one].index;
      const int second = seats[other].index;
      if (!enable_access(first, second) || !enable_access(second, first)) {
        is_whole = false;
      } else if (!data_arrives(seats[one], seats[other], tuning)) {
        return PeerAccess::kBroken;
      }
    }
  }
  return is_whole ? PeerAccess::kWorks : PeerAccess::kAbsent;
} catch (const Error& error) {
  fail("the probe of peer memory failed: {}; set NCCL_P2P_DISABLE=1 to do without", error.what());
}

std::string pci_address_of(int gpu) {
  std::array<char, 32> address{};
  check(cudaDeviceGetPCIBusId(address.data(), address.size(), gpu), "asking for a GPU's address");
  return address.data();
}

}  // namespace

GroupFacts survey_group(const GroupPlan& plan, const Tuning& tuning) {
  std::set<int> gpus;
  for (const Seat& seat : plan.seats) gpus.insert(seat.index);
  GroupFacts facts = known_facts(plan.options, plan, tuning);
  facts.gpus = static_cast<int>(gpus.size());
  if (facts.allowed == PeerUse::kNone) return facts;
  facts.access = probe(plan.seats, tuning);
  std::vector<std::string> addresses(gpus.size());
  std::ranges::transform(gpus, addresses.begin(), pci_address_of);
  facts.has_nvlink = gpus.size() > 1 && are_joined_by_nvlink(addresses);
  return facts;
}

}  // namespace sailfin::cuda
