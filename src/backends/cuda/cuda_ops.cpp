#include "backends/cuda/cuda_ops.h"

#include <variant>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/delta_net/delta_net.h"
#include "backends/cuda/drafts/drafts.h"
#include "backends/cuda/gemm/linear.h"
#include "backends/cuda/latent/latent.h"
#include "backends/cuda/lora/lora_linear.h"
#include "backends/cuda/moe/moe_layer.h"
#include "backends/cuda/packed/packed.h"
#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/plans/op_limits.h"
#include "backends/cuda/rows/image_rows.h"
#include "backends/cuda/rows/rows.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/sampling/sampling.h"
#include "backends/cuda/sparse/sparse.h"
#include "backends/cuda/weights/packed_weight.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

struct CudaWorkspace final : Workspace {
  CudaWorkspace(const CudaPlanner& planner, const WorkspaceNeeds& needs)
      : Workspace(needs),
        tuning(planner.tuning()),
        gpu(planner.gpu()),
        linear(gpu),
        lora(needs, tuning),
        moe(needs),
        scratch_bytes(scratch_bytes_for(gpu, needs, tuning)),
        scratch(allocate_device(scratch_bytes)) {
    std::size_t count = 0;
    std::size_t partial_bytes = 0;
    for (const AttentionShape& shape : needs.attention) {
      const AttentionPlanner attention(gpu, tuning, shape);
      const std::size_t slot_bytes = sizeof(float) * slot_floats(shape.head_dim);
      count = std::max<std::size_t>(count, attention.most_partials(needs.limits.rows));
      partial_bytes = std::max(partial_bytes, attention.most_slots(needs.limits.rows) * slot_bytes);
    }
    partials = allocate_device(partial_bytes);
    arrivals = allocate_device(count * sizeof(int));
    CudaStream stream;
    // compute-sanitizer does not see cuBLASLt's stores, and would report the reads after them.
    stream.zero(scratch.get(), scratch_bytes);
    stream.zero(arrivals.get(), count * sizeof(int));
    stream.synchronize();
  }

  void check_room(std::int64_t rows, std::size_t bytes) const {
    if (rows <= needs.limits.rows && bytes <= scratch_bytes) return;
    fail("an op on {} rows needs {} bytes of scratch memory; its workspace has {} for {} rows",
         rows, bytes, scratch_bytes, needs.limits.rows);
  }

  SparseScratch sparse_scratch() const {
    return {{scratch.get(), scratch_bytes}, needs.max_length};
  }

  AttentionScratch attention_scratch() const {
    return {view_of<float>(partials), view_of<int>(arrivals)};
  }

  Tuning tuning;
  Gpu gpu;
  Linear linear;
  LoraLinear lora;
  MoeLayer moe;
  std::size_t scratch_bytes;
  Buffer scratch;
  Buffer leaders = allocate_device(kLeadersBytes);
  Buffer partials;
  Buffer arrivals;
};

CudaWorkspace& workspace_of(const Context& context) {
  return static_cast<CudaWorkspace&>(*context.workspace);
}

Queue queue_of(const Context& context) {
  const CudaWorkspace& workspace = workspace_of(context);
  return {static_cast<CudaStream*>(context.stream)->handle(),
          workspace.gpu.within(context.sm_budget), &workspace.tuning, context.is_contended,
          context.has_early_successor};
}

class CudaOps final : public Ops {
 public:
  explicit CudaOps(const CudaPlanner& planner) : planner_(planner) {}

  std::unique_ptr<Weight> pack_weight(Stream& stream, const WeightSource& source) override {
    return pack(stream, {&source, 1}, !planner_.tuning().is_deterministic());
  }

  std::unique_ptr<ExpertWeights> pack_experts(Stream& stream,
                                              std::span<const WeightSource> sources) override {
    return std::make_unique<PackedExperts>(sources,
                                           pack(stream, sources, /*may_use_cublas=*/false));
  }

  std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds& needs) override {
    return std::make_unique<CudaWorkspace>(planner_, needs);
  }

  void run(const Context& context, const Op& op) override {
    std::visit([&](const auto& args) { execute(context, args); }, op);
  }

 private:
  void execute(const Context& context, const EmbedArgs& args) {
    const auto& table = static_cast<const PackedWeight&>(*args.table);
    // Attention reads what place_rows wrote without waiting for the kernel before it.
    Queue queue = queue_of(context);
    queue.gpu.has.dependent_launch = false;
    launch_embed(queue, args, table.matrix());
  }

  void execute(const Context& context, const AddNormArgs& args) {
    launch_add_norm(queue_of(context), args, workspace_of(context).moe.terms_of(args.partial));
  }

  void execute(const Context& context, const SandwichNormArgs& args) {
    launch_sandwich_norm(queue_of(context), args,
                         workspace_of(context).moe.terms_of(args.main.partial));
  }

  void execute(const Context& context, const GateValuesArgs& args) {
    launch_gate_values(queue_of(context), args);
  }

  void execute(const Context& context, const CapLogitsArgs& args) {
    launch_cap_logits(queue_of(context), args);
  }

  void execute(const Context& context, const LinearArgs& args) {
    CudaWorkspace& workspace = workspace_of(context);
    workspace.linear.run(queue_of(context), args,
                         {workspace.scratch.get(), workspace.scratch_bytes});
  }

  void execute(const Context& context, const LoraLinearArgs& args) {
    CudaWorkspace& workspace = workspace_of(context);
    workspace.lora.run(queue_of(context), workspace.linear, args,
                       {workspace.scratch.get(), workspace.scratch_bytes});
  }

  void execute(const Context& context, const MoeArgs& args) {
    CudaWorkspace& workspace = workspace_of(context);
    workspace.moe.run(queue_of(context), workspace.linear, args);
  }

  void execute(const Context& context, const RouteToRanksArgs& args) {
    launch_route_to_ranks(queue_of(context), args);
  }

  void execute(const Context& context, const GateRowsArgs& args) {
    launch_gate_rows(queue_of(context), args);
  }

  void execute(const Context& context, const RopeCacheArgs& args) {
    check_rotary_dim(args.rotary_dim);
    if (args.value_norm.scale != nullptr &&
        (args.rotary_dim > 0 || args.cache.index_keys != nullptr))
      fail("values have no norm beside partial RoPE or index keys");
    launch_rope_cache(queue_of(context), args);
  }

  void execute(const Context& context, const SelectBlocksArgs& args) {
    launch_select_blocks(queue_of(context), args, workspace_of(context).sparse_scratch());
  }

  void execute(const Context& context, AttentionArgs args) {
    const Queue queue = queue_of(context);
    const CudaWorkspace& workspace = workspace_of(context);
    workspace.check_room(args.step.rows, 0);
    if (args.shape.is_sparse() && args.selection == nullptr && args.step.rows > 0)
      fail("sparse attention needs a selection");
    if (args.sinks != nullptr) check_sink_head(args.shape.head_dim);
    if (args.whole.count > 0 && args.shape.head_dim == kSplitHead)
      fail("the GPU kernels let no image see itself through heads of {}", kSplitHead);
    // The kernels apply them whatever the type, as a widened cache keeps its scales.
    if (args.cache.type != DType::kFloat8) args.cache.key_scale = args.cache.value_scale = 1;
    if (args.shape.is_latent()) {
      if (args.shape.latent.key_dim > 0) fail("a latent that expands needs latent_attention");
      return launch_absorbed_attention(queue, args, workspace.attention_scratch());
    }
    if (args.shape.is_sparse() && !workspace.tuning.is_deterministic())
      launch_sparse_prefill(queue, args, workspace.sparse_scratch());
    launch_attention(queue, args, workspace.attention_scratch(),
                     {workspace.scratch.get(), workspace.scratch_bytes});
    if (args.whole.count > 0) launch_whole_spans(queue, args);
    if (args.is_gated) launch_gate_attention(queue, args);
  }

  void execute(const Context& context, const LatentCacheArgs& args) {
    launch_latent_cache(queue_of(context), args);
  }

  void execute(const Context& context, const LatentAttentionArgs& args) {
    const CudaWorkspace& workspace = workspace_of(context);
    workspace.check_room(args.step.rows, 0);
    launch_latent_attention(queue_of(context), args, workspace.attention_scratch(),
                            {workspace.scratch.get(), workspace.scratch_bytes});
  }

  void execute(const Context& context, const DeltaNetArgs& args) {
    const CudaWorkspace& workspace = workspace_of(context);
    launch_delta_net(queue_of(context), args, workspace.needs.limits.sequences,
                     {workspace.scratch.get(), workspace.scratch_bytes});
  }

  void execute(const Context& context, const AddLayerNormArgs& args) {
    launch_add_layer_norm(queue_of(context), args);
  }

  void execute(const Context& context, const RotateHeadsArgs& args) {
    launch_rotate_heads(queue_of(context), args);
  }

  void execute(const Context& context, const PackedAttentionArgs& args) {
    launch_packed_attention(queue_of(context), args);
  }

  void execute(const Context& context, const PoolRowsArgs& args) {
    launch_pool_rows(queue_of(context), args);
  }

  void execute(const Context& context, const LinearGeluArgs& args) {
    CudaWorkspace& workspace = workspace_of(context);
    workspace.linear.run(queue_of(context), args,
                         {workspace.scratch.get(), workspace.scratch_bytes});
  }

  void execute(const Context& context, const FillsRows auto& args) {
    launch_fill_rows(queue_of(context), args);
  }

  void execute(const Context& context, const GatherRowsArgs& args) {
    launch_copy_rows(queue_of(context), {args.input, args.output.rows, args.rows}, args.output);
  }

  void execute(const Context& context, const CountTokensArgs& args) {
    launch_count_tokens(queue_of(context), args);
  }

  void execute(const Context& context, const PlaceRowsArgs& args) {
    launch_place_rows(queue_of(context), args);
  }

  void execute(const Context& context, const CommitTokensArgs& args) {
    launch_commit_tokens(queue_of(context), args);
  }

  void execute(const Context& context, const LookUpArgs& args) {
    launch_look_up(queue_of(context), args);
  }

  void execute(const Context& context, const ShiftTokensArgs& args) {
    launch_shift_tokens(queue_of(context), args);
  }

  void execute(const Context& context, const PlaceDraftsArgs& args) {
    launch_place_drafts(queue_of(context), args);
  }

  void execute(const Context& context, const JoinRowsArgs& args) {
    launch_join_rows(queue_of(context), args);
  }

  void execute(const Context& context, const ConvolveBlocksArgs& args) {
    launch_convolve_blocks(queue_of(context), args);
  }

  void execute(const Context& context, const TopTokensArgs& args) {
    const CudaWorkspace& workspace = workspace_of(context);
    workspace.check_room(0, top_tokens_scratch_bytes(args));
    launch_top_tokens(queue_of(context), args, workspace.scratch.get());
  }

  void execute(const Context& context, const SelectDraftsArgs& args) {
    launch_select_drafts(queue_of(context), args);
  }

  void execute(const Context& context, const GateMarkovArgs& args) {
    launch_gate_markov(queue_of(context), args);
  }

  void execute(const Context& context, const StoreDraftsArgs& args) {
    launch_store_drafts(queue_of(context), args);
  }

  void execute(const Context& context, const SampleArgs& args) {
    const CudaWorkspace& workspace = workspace_of(context);
    workspace.check_room(0, args.logits.bytes());
    launch_sample(
        queue_of(context), args,
        {view_of<float>(workspace.scratch), view_of<unsigned long long>(workspace.leaders)});
  }

  std::unique_ptr<PackedWeight> pack(Stream& stream, std::span<const WeightSource> sources,
                                     bool may_use_cublas) {
    return pack_stack(planner_.gpu(), static_cast<CudaStream&>(stream), uploader_, sources,
                      may_use_cublas);
  }

  const CudaPlanner& planner_;
  Uploader uploader_;
};

}  // namespace

std::unique_ptr<Ops> create_cuda_ops(const CudaPlanner& planner) {
  return std::make_unique<CudaOps>(planner);
}

}  // namespace sailfin::cuda
