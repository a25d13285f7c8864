#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "models/partition.h"
#include "ops/mesh.h"
#include "timeline.h"

namespace sailfin::bench {

/// What all groups of a simulated mesh send over.
struct SimulatedLink {
  /// Zero makes collectives free.
  double seconds_per_byte = 0;
  /// Whether a dispatch gives the other DP ranks copies of this one's tokens. They stay there for
  /// later steps of the same shape.
  bool fills_other_dp_ranks = false;
  /// Received so far.
  std::size_t bytes = 0;
};

/// Stands for ranks that do not exist. Its collectives take time and multiprocessors, and give
/// wrong results: a sum is this rank's part alone. The norm after a sum counts as computing.
class SimulatedMesh final : public Mesh {
 public:
  /// `device` must go through `timeline`, and both must outlive the mesh.
  SimulatedMesh(Device& device, Timeline& timeline, const Partition& partition);

  Group* tp_group() override { return tp_group_.get(); }
  Group* dp_group() override { return dp_group_.get(); }
  std::string transport() const override { return "a simulated link"; }
  void replay(Stream& stream, Graph& graph) override { stream.replay(graph); }
  void abort() override {}
  void check() const override {}

  SimulatedLink link;
  /// Whether collectives also read and write as many bytes of the GPU's memory as they receive.
  bool moves_bytes = false;

 private:
  class SimulatedGroup;

  Ops& ops_;
  Timeline& timeline_;
  Buffer scratch_;
  std::unique_ptr<Group> tp_group_;
  std::unique_ptr<Group> dp_group_;
};

}  // namespace sailfin::bench
