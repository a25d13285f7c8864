#include "routed_batch.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

namespace sailfin::bench {
namespace {

int count_chosen(std::span<const float> logits, std::size_t experts, std::int32_t top_k) {
  std::vector<bool> is_chosen(experts);
  std::vector<int> order(experts);
  std::iota(order.begin(), order.end(), 0);
  std::size_t count = 0;
  for (std::size_t first = 0; first < logits.size() && count < experts; first += experts) {
    std::ranges::partial_sort(order, order.begin() + top_k, std::greater(),
                              [&](int expert) { return logits[first + expert]; });
    for (const int expert : std::span(order).first(top_k)) {
      if (!is_chosen[expert]) ++count;
      is_chosen[expert] = true;
    }
  }
  return count;
}

}  // namespace

RoutedBatch::RoutedBatch(Device& device, const Context& context, const Matrix& input,
                         const Weight& router, std::int32_t top_k) {
  std::vector<float> logits(input.rows * router.rows);
  logits_ = device.allocate(logits.size() * sizeof(float));
  router_ = {input, &router, Matrix{logits_.get(), DType::kFloat32, input.rows, router.rows}};
  device.ops().linear(context, router_);
  context.stream->copy(logits.data(), logits_.get(), router_.output.matrix().bytes());
  context.stream->synchronize();
  chosen_experts_ = count_chosen(logits, router.rows, top_k);
}

}  // namespace sailfin::bench
