#include "backends/cuda/lora/lora_linear.h"

#include "backends/cuda/lora/lora_terms.h"
#include "core/error.h"
#include "ops/carver.h"

namespace sailfin::cuda {

LoraLinear::LoraLinear(const WorkspaceNeeds& needs, const Tuning& tuning)
    : partial_bytes_(lora_partial_bytes(needs, tuning)) {
  if (partial_bytes_ == 0) return;
  partials_ = allocate_device(partial_bytes_);
  counters_ = allocate_device(sizeof(int) * kLoraCounters);
  CudaStream stream;
  // The splits of rows without an adapter are added up too.
  stream.zero(partials_.get(), partial_bytes_);
  stream.zero(counters_.get(), sizeof(int) * kLoraCounters);
  stream.synchronize();
}

void LoraLinear::run(const Queue& queue, Linear& linear, const LoraLinearArgs& args,
                     std::span<std::byte> scratch) const {
  const Weight& weight = *args.linear.weight;
  const Matrix& input = args.linear.input.matrix();
  const Matrix& output = args.linear.output.matrix();
  if (input.rows == 0) return;
  Carver carver(scratch.data());
  const LoraTerms terms = {.site = args.site,
                           .slots = args.slots,
                           .plan = args.plan,
                           .launch = plan_lora(queue.gpu, *queue.tuning, queue.is_contended, args),
                           .input = input,
                           .sums = weight.activation == ActivationFn::kNone
                                       ? output
                                       : carver.matrix(output.type, output.rows, weight.rows),
                           .output = output,
                           .gating = GatingTerms::of(weight.gating),
                           .partials = view_of<float>(partials_),
                           .counters = view_of<int>(counters_)};
  const std::size_t partial_bytes = sizeof(float) * terms.launch.splits * input.rows *
                                    args.slots.slices * args.site.factors * kSliceRank;
  if (carver.size() > scratch.size() || partial_bytes > partial_bytes_) {
    fail("adapters on {} rows need more memory than their workspace was made with", input.rows);
  }

  if (!terms.launch.is_fused) launch_lora_shrink(queue, terms);
  const bool finds_input =
      linear.run(queue, {input, &weight, terms.sums}, scratch.subspan(carver.size()),
                 /*leaves_room=*/terms.launch.is_fused);
  if (terms.launch.is_fused) return launch_fused_lora(queue, terms, finds_input);
  launch_lora_expand(queue, terms);
}

}  // namespace sailfin::cuda
