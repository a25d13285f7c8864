#include "backends/cuda/collectives/connect.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "backends/cuda/collectives/link.h"
#include "backends/cuda/collectives/peer_survey.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin::cuda {
namespace {

/// What a node's ranks of a mesh share.
struct Node {
  Node(const MeshOptions& options, int ranks)
      : alarm(std::make_shared<Alarm>(options.patience)),
        window(std::make_shared<LaunchWindow>(alarm, ranks)) {}

  std::shared_ptr<Alarm> alarm;
  /// For all of them.
  std::shared_ptr<LaunchWindow> window;
  bool uses_peers = false;
  bool uses_nccl = false;
};

struct Groups {
  std::unique_ptr<CudaGroup> tp_group;
  std::unique_ptr<CudaGroup> dp_group;
};

class CudaMesh final : public Mesh {
 public:
  CudaMesh(Node node, Groups groups) : node_(std::move(node)), groups_(std::move(groups)) {}

  Group* tp_group() override { return groups_.tp_group.get(); }
  Group* dp_group() override { return groups_.dp_group.get(); }

  std::string transport() const override {
    if (!node_.uses_nccl) return "peer memory";
    return node_.uses_peers ? "peer memory and NCCL" : "NCCL";
  }

  void replay(Stream& stream, Graph& graph) override {
    node_.window->run([&] { stream.replay(graph); });
    for (CudaGroup* group : {groups_.tp_group.get(), groups_.dp_group.get()}) {
      if (group != nullptr) group->watch(static_cast<CudaStream&>(stream));
    }
  }

  void abort() override { node_.alarm->raise("the collectives were aborted"); }
  void check() const override { node_.alarm->check(); }

 private:
  Node node_;
  Groups groups_;
};

class Connector {
 public:
  Connector(std::span<const Seat> seats, const MeshOptions& options, const Tuning& tuning)
      : seats_(seats),
        options_(options),
        tuning_(tuning),
        node_(options, seats.size()),
        groups_(seats.size()) {}

  /// All nodes take the groups in the same order, so none waits for another in a circle.
  std::vector<std::unique_ptr<Mesh>> run() {
    for (const LocalGroup& group : local_groups(options_, std::ssize(seats_))) plan_group(group);
    // NCCL reads its settings once, so all groups are probed before the first connects.
    prepare_nccl();
    for (const PlannedGroup& group : planned_) connect(group);
    std::vector<std::unique_ptr<Mesh>> meshes;
    meshes.reserve(groups_.size());
    for (Groups& groups : groups_)
      meshes.push_back(std::make_unique<CudaMesh>(node_, std::move(groups)));
    return meshes;
  }

 private:
  struct PlannedGroup {
    GroupPlan plan;
    Transport transport;
  };

  void plan_group(const LocalGroup& group) {
    GroupPlan plan = {group, options_};
    for (const int member : group.members) plan.seats.push_back(seats_[member]);
    plan.alarm = node_.alarm;
    plan.window = std::make_shared<LaunchWindow>(node_.alarm, group.members.size());
    // Otherwise two nodes could each launch for another TP rank, and then wait to load a kernel.
    const bool spans_nodes = std::ssize(seats_) < options_.ranks();
    if (!group.is_tp_group && spans_nodes) plan.window = node_.window;

    Transport transport = choose_transport(survey_group(plan, tuning_), kMostPeers);
    planned_.push_back({std::move(plan), std::move(transport)});
  }

  void prepare_nccl() const {
    std::set<std::string> reasons;
    bool has_tp_group_on_nccl = false;
    for (const PlannedGroup& group : planned_) {
      if (!group.transport.why_nccl) continue;
      if (group.transport.keeps_nccl_off_peers) setenv("NCCL_P2P_DISABLE", "1", /*replace=*/1);
      reasons.insert(*group.transport.why_nccl);
      has_tp_group_on_nccl = has_tp_group_on_nccl || group.plan.is_tp_group;
    }
    for (const std::string& reason : reasons) log_info("Ranks use NCCL, because {}", reason);
    if (has_tp_group_on_nccl && options_.compression.codec != Codec::kOff) {
      log_warning("All-reduces over NCCL are not compressed; that takes peer memory");
    }
  }

  void connect(const PlannedGroup& group) {
    const std::optional<std::string>& why_nccl = group.transport.why_nccl;
    (why_nccl ? node_.uses_nccl : node_.uses_peers) = true;
    GroupEnds ends =
        why_nccl ? connect_over_nccl(group.plan, *why_nccl) : connect_peers(group.plan);
    for (std::size_t seat = 0; seat < ends.size(); ++seat) {
      Groups& groups = groups_[group.plan.members[seat]];
      (group.plan.is_tp_group ? groups.tp_group : groups.dp_group) = std::move(ends[seat]);
    }
  }

  static GroupEnds connect_over_nccl(const GroupPlan& plan, const std::string& reason) try {
    return connect_nccl(plan);
  } catch (const Error& error) {
    fail("the ranks need NCCL because {}, but {}", reason, error.what());
  }

  std::span<const Seat> seats_;
  const MeshOptions& options_;
  const Tuning& tuning_;
  Node node_;
  std::vector<Groups> groups_;
  std::vector<PlannedGroup> planned_;
};

}  // namespace

std::vector<std::unique_ptr<Mesh>> connect_ranks(std::span<const Seat> seats,
                                                 const MeshOptions& options, const Tuning& tuning) {
  if (std::ssize(seats) < options.ranks() && options.rendezvous == nullptr) {
    fail("this node has {} of a mesh's {} ranks, and no way to reach the rest", seats.size(),
         options.ranks());
  }
  return Connector(seats, options, tuning).run();
}

}  // namespace sailfin::cuda
