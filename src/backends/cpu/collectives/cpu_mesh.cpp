#include "backends/cpu/collectives/cpu_mesh.h"

#include <algorithm>
#include <future>
#include <string>
#include <utility>

#include "backends/cpu/collectives/network_group.h"
#include "backends/cpu/collectives/shared_group.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin::cpu {
namespace {

struct RankGroups {
  std::unique_ptr<Group> tp_group;
  std::unique_ptr<Group> dp_group;
};

class CpuMesh final : public Mesh {
 public:
  CpuMesh(RankGroups groups, std::string transport, std::shared_ptr<Alarm> alarm)
      : groups_(std::move(groups)), transport_(std::move(transport)), alarm_(std::move(alarm)) {}

  Group* tp_group() override { return groups_.tp_group.get(); }
  Group* dp_group() override { return groups_.dp_group.get(); }
  std::string transport() const override { return transport_; }
  void replay(Stream& stream, Graph& graph) override { stream.replay(graph); }
  void abort() override { alarm_->raise("the collectives were aborted"); }
  void check() const override { alarm_->check(); }

 private:
  RankGroups groups_;
  std::string transport_;
  std::shared_ptr<Alarm> alarm_;
};

class MeshBuilder {
 public:
  MeshBuilder(const Kernels& kernels, Range local, const MeshOptions& options)
      : kernels_(kernels), local_(local), options_(options), groups_(local.count) {}

  std::vector<std::unique_ptr<Mesh>> build() {
    for (int dp_rank = 0; dp_rank < options_.dp_size; ++dp_rank) {
      add_group(list_ranks(dp_rank * options_.tp_size, 1, options_.tp_size), &RankGroups::tp_group,
                fmt::format("tp{}", dp_rank));
    }
    if (!links_.empty() && options_.compression.codec != Codec::kOff) {
      log_warning("All-reduces between nodes are not compressed, only those within one");
    }
    for (int tp_rank = 0; tp_rank < options_.tp_size; ++tp_rank) {
      add_group(list_ranks(tp_rank, options_.tp_size, options_.dp_size), &RankGroups::dp_group,
                fmt::format("dp{}", tp_rank));
    }
    connect_links();

    std::vector<std::unique_ptr<Mesh>> meshes;
    meshes.reserve(groups_.size());
    for (RankGroups& groups : groups_) {
      meshes.push_back(std::make_unique<CpuMesh>(std::move(groups), transport(), alarm_));
    }
    return meshes;
  }

 private:
  static std::vector<int> list_ranks(int first, int stride, int count) {
    std::vector<int> ranks(count);
    for (int i = 0; i < count; ++i) ranks[i] = first + i * stride;
    return ranks;
  }

  void add_group(const std::vector<int>& ranks, std::unique_ptr<Group> RankGroups::* role,
                 const std::string& name) {
    const int size = std::ssize(ranks);
    if (size == 1) return;
    std::shared_ptr<Meeting> meeting;
    if (local_.contains(ranks.front()) && local_.contains(ranks.back())) {
      meeting = std::make_shared<Meeting>(ranks, options_.patience);
      alarm_->add_listener([meeting] { meeting->cancel(); });
      shares_memory_ = true;
    }
    for (int member = 0; member < size; ++member) {
      if (!local_.contains(ranks[member])) continue;
      const Membership membership = {member, size, &kernels_, alarm_};
      groups_[ranks[member] - local_.first].*role =
          meeting ? create_shared_group(membership, meeting, options_)
                  : create_network_group(membership, add_link(membership, name));
    }
  }

  std::shared_ptr<Link> add_link(const Membership& membership, const std::string& name) {
    std::shared_ptr<Link> link = open_link(
        {membership.rank, membership.size, options_.rendezvous->own_address(), options_.patience});
    alarm_->add_listener([link] { link->cancel(); });
    links_.emplace_back(link.get(), fmt::format("{}/gloo/{}/", options_.name, name));
    return link;
  }

  /// All at once, because each waits for the others of its group.
  void connect_links() {
    std::vector<std::future<void>> connections;
    connections.reserve(links_.size());
    for (const auto& [link, name] : links_) {
      connections.push_back(std::async(std::launch::async, &Link::connect, link,
                                       std::ref(*options_.rendezvous), name));
    }
    for (std::future<void>& connection : connections) connection.get();
  }

  std::string transport() const {
    if (links_.empty()) return "shared memory";
    return shares_memory_ ? "shared memory and Gloo" : "Gloo";
  }

  const Kernels& kernels_;
  const Range local_;
  const MeshOptions& options_;
  const std::shared_ptr<Alarm> alarm_ = std::make_shared<Alarm>();
  std::vector<RankGroups> groups_;
  /// With the names of their groups.
  std::vector<std::pair<Link*, std::string>> links_;
  bool shares_memory_ = false;
};

}  // namespace

std::vector<std::unique_ptr<Mesh>> connect_ranks(const Kernels& kernels, int local_ranks,
                                                 const MeshOptions& options) {
  const Range local = {options.first_local_rank, local_ranks};
  if (local.first < 0 || local.end() > options.ranks()) {
    fail("a mesh of {} ranks has no ranks {} to {}", options.ranks(), local.first, local.end() - 1);
  }
  if (local.count < options.ranks() && options.rendezvous == nullptr) {
    fail("this node has {} of {} ranks, and no way to meet the rest", local.count, options.ranks());
  }
  return MeshBuilder(kernels, local, options).build();
}

}  // namespace sailfin::cpu
