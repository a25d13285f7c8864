#include "simulated_mesh.h"

#include "link_kernel.h"

namespace sailfin::bench {
namespace {

/// Several times the size of L2.
constexpr std::size_t kScratchBytes = std::size_t{512} << 20;

}  // namespace

/// Always the first rank, in steps in which all DP ranks have the same rows.
class SimulatedMesh::SimulatedGroup final : public Group {
 public:
  SimulatedGroup(SimulatedMesh& mesh, int size) : Group(0, size), mesh_(mesh) {}

  void add_norm(const Context& context, const AddNormArgs& args, bool /*is_exact*/) override {
    mesh_.ops_.add_norm(mesh_.timeline_.computing(), args);
    transfer(context, "link: all-reduce", 2 * args.residual.bytes() * (size - 1) / size);
  }

  void dispatch(const Context& context, const DispatchArgs& args) override {
    const std::int64_t rows = args.tokens.rows.front();
    const Matrix destinations = {args.tokens.destinations, DType::kFloat32, args.hidden.rows, 1};
    for (int dp_rank = 1; mesh_.link.fills_other_dp_ranks && dp_rank < size; ++dp_rank) {
      for (const Matrix& matrix : {args.hidden, args.logits, destinations}) {
        const Matrix target = matrix.slice(dp_rank * rows, rows);
        context.stream->copy(target.data, matrix.data, target.bytes());
      }
    }
    transfer(context, "link: dispatch", args.hidden.row_bytes() * rows * (size - 1));
  }

  void combine(const Context& context, const CombineArgs& args) override {
    transfer(context, "link: combine", args.output.bytes() * (size - 1));
  }

  // Neither overlaps with anything, and a prefill has few rows of logits.
  void join_columns(const Context& /*context*/, const JoinColumnsArgs& /*args*/) override {}
  void broadcast(const Context& /*context*/, std::span<std::int32_t> /*values*/) override {}

 private:
  void transfer(const Context& context, const char* name, std::size_t bytes) {
    SimulatedLink& link = mesh_.link;
    link.bytes += bytes;
    if (link.seconds_per_byte == 0) return;
    mesh_.timeline_.add(context, name, [&] {
      occupy_link(handle_of(context), {mesh_.scratch_.get(), kScratchBytes},
                  mesh_.moves_bytes ? bytes : 0, link.seconds_per_byte * bytes);
    });
  }

  SimulatedMesh& mesh_;
};

SimulatedMesh::SimulatedMesh(Device& device, Timeline& timeline, const Partition& partition)
    : ops_(device.ops()), timeline_(timeline), scratch_(device.allocate(kScratchBytes)) {
  if (partition.tp_size > 1) tp_group_ = std::make_unique<SimulatedGroup>(*this, partition.tp_size);
  if (partition.dp_size > 1) dp_group_ = std::make_unique<SimulatedGroup>(*this, partition.dp_size);
}

}  // namespace sailfin::bench
