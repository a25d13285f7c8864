// A group over NCCL. All rows go to all ranks, sums are in the model's type and in NCCL's order,
// and nothing is compressed.

#include <vector>

#include "backends/cuda/check.h"
#include "backends/cuda/collectives/communicator.h"
#include "backends/cuda/rows/rows.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

constexpr const char* kQueueing = "queueing a collective";

/// Calls visit(rank, first row, rows) for each rank that has any.
template <typename Visit>
void for_each_share(const SharedTokens& tokens, const Visit& visit) {
  std::int64_t first = 0;
  for (int rank = 0; rank < std::ssize(tokens.rows); first += tokens.rows[rank++]) {
    if (tokens.rows[rank] > 0) visit(rank, first, tokens.rows[rank]);
  }
}

class NcclGroup final : public CudaGroup {
 public:
  NcclGroup(const GroupPlan& plan, int seat, const Nccl::Id& id)
      : CudaGroup(plan, seat),
        columns_bytes_(nccl_column_bytes(plan.options, plan, rank)),
        columns_(allocate_device(columns_bytes_)),
        communicator_(plan, seat, id) {}

  const Communicator& communicator() const { return communicator_; }
  void watch(CudaStream& stream) override { communicator_.watch(stream); }

 private:
  /// Calls queue(handle, stream).
  template <typename Calls>
  void run(const Context& context, const Calls& queue) {
    launch_together(context, [&] {
      communicator_.call([&](Nccl::Handle handle) { queue(handle, stream_of(context).handle()); });
    });
  }

  void share(void* data, std::size_t bytes, int root, Nccl::Handle handle,
             cudaStream_t stream) const {
    nccl_.check(nccl_.broadcast(data, data, bytes, Nccl::Type::kByte, root, handle, stream),
                kQueueing);
  }

  void queue_add_norm(const Context& context, const AddNormArgs& args, bool /*is_exact*/) override {
    const Matrix& partial = args.partial.matrix();
    run(context, [&](Nccl::Handle handle, cudaStream_t stream) {
      nccl_.check(
          nccl_.all_reduce(partial.data, partial.data, partial.rows * partial.columns,
                           Nccl::type_of(partial.type), Nccl::Operation::kSum, handle, stream),
          kQueueing);
    });
    Queue queue = queue_of(context);
    // Nothing says when NCCL's kernels release their successors.
    queue.gpu.has.dependent_launch = false;
    launch_add_norm(queue, args, {});
  }

  void queue_dispatch(const Context& context, const DispatchArgs& args) override {
    run(context, [&](Nccl::Handle handle, cudaStream_t stream) {
      for_each_share(args.tokens, [&](int root, std::int64_t first, std::int64_t rows) {
        for (const Matrix& part :
             {args.hidden.slice(first, rows), args.logits.slice(first, rows)}) {
          share(part.data, part.bytes(), root, handle, stream);
        }
        share(args.tokens.destinations + first, rows * sizeof(std::int32_t), root, handle, stream);
      });
    });
  }

  void queue_combine(const Context& context, const CombineArgs& args) override {
    run(context, [&](Nccl::Handle handle, cudaStream_t stream) {
      for_each_share(args.tokens, [&](int root, std::int64_t first, std::int64_t rows) {
        const Matrix part = args.partials.slice(first, rows);
        nccl_.check(nccl_.reduce(part.data, root == rank ? args.output.data : part.data,
                                 rows * part.columns, Nccl::type_of(part.type),
                                 Nccl::Operation::kSum, root, handle, stream),
                    kQueueing);
      });
    });
  }

  /// NCCL moves only dense matrices, so they arrive end to end and are then set side by side.
  void queue_join_columns(const Context& context, const JoinColumnsArgs& args) override {
    const Matrix& input = args.input;
    if (rank > 0) {
      return run(context, [&](Nccl::Handle handle, cudaStream_t stream) {
        nccl_.check(nccl_.send(input.data, input.bytes(), Nccl::Type::kByte, 0, handle, stream),
                    kQueueing);
      });
    }
    std::vector<Matrix> parts = {input};
    std::size_t bytes = 0;
    for (const std::int64_t width : args.widths.subspan(1)) {
      parts.push_back({columns_.get() + bytes, input.type, input.rows, width});
      bytes += parts.back().bytes();
    }
    if (bytes > columns_bytes_) {
      fail("joining {} rows takes {} bytes, and the mesh has {}", input.rows, bytes,
           columns_bytes_);
    }
    run(context, [&](Nccl::Handle handle, cudaStream_t stream) {
      for (int peer = 1; peer < size; ++peer) {
        const Matrix& part = parts[peer];
        nccl_.check(nccl_.receive(part.data, part.bytes(), Nccl::Type::kByte, peer, handle, stream),
                    kQueueing);
      }
    });
    auto* target = static_cast<std::byte*>(args.output.data);
    for (const Matrix& part : parts) {
      check(cudaMemcpy2DAsync(target, args.output.row_bytes(), part.data, part.row_bytes(),
                              part.row_bytes(), part.rows, cudaMemcpyDeviceToDevice,
                              stream_of(context).handle()),
            "joining columns");
      target += part.row_bytes();
    }
  }

  void queue_broadcast(const Context& context, std::span<std::int32_t> values) override {
    run(context, [&](Nccl::Handle handle, cudaStream_t stream) {
      share(values.data(), values.size_bytes(), 0, handle, stream);
    });
  }

  const Nccl& nccl_ = Nccl::get();
  std::size_t columns_bytes_;
  Buffer columns_;
  Communicator communicator_;
};

/// The node of the first rank makes it.
Nccl::Id agree_on_id(const GroupPlan& plan) {
  const Nccl& nccl = Nccl::get();
  Rendezvous* rendezvous = plan.options.rendezvous;
  const std::string key = plan.options.name + "/nccl/" + plan.name;
  Nccl::Id id = {};
  if (plan.first_rank > 0) {
    rendezvous->get(key).copy(id.bytes.data(), id.bytes.size());
    return id;
  }
  nccl.check(nccl.create_id(&id), "starting");
  if (std::ssize(plan.seats) < plan.size) rendezvous->set(key, {id.bytes.data(), id.bytes.size()});
  return id;
}

}  // namespace

GroupEnds connect_nccl(const GroupPlan& plan) {
  const Nccl::Id id = agree_on_id(plan);
  GroupEnds ends;
  for (int seat = 0; seat < std::ssize(plan.seats); ++seat) {
    const OnGpu on_gpu(plan.seats[seat].index);
    ends.push_back(std::make_unique<NcclGroup>(plan, seat, id));
  }
  for (const auto& end : ends)
    static_cast<const NcclGroup&>(*end).communicator().wait_until_ready();
  return ends;
}

}  // namespace sailfin::cuda
