// Joins the modules of a fused weight, such as q, k and v.

#include <algorithm>
#include <utility>

#include "checkpoint/formats/format.h"
#include "core/error.h"
#include "ops/quantization.h"

namespace sailfin {
namespace {

template <typename T>
void append(std::vector<T>& values, const std::vector<T>& more) {
  values.insert(values.end(), more.begin(), more.end());
}

}  // namespace

std::optional<Scheme> shared_scheme(
    const WeightRequest& request,
    const std::function<std::optional<Scheme>(const std::string& module)>& scheme_of) {
  const std::string& first = request.modules.front().name;
  const std::optional<Scheme> scheme = scheme_of(first);
  for (const Module& module : request.modules) {
    if (const auto other = scheme_of(module.name); other != scheme) {
      fail(
          "the tensors of {} are {} and those of {} are {}, but the two run as one product; "
          "quantize them alike",
          first, described(scheme), module.name, described(other));
    }
  }
  return scheme;
}

QuantizedWeight read_quantized(TensorReader& reader, const Format& format,
                               const WeightRequest& request, const Scheme& scheme) {
  QuantizedWeight stack = scheme.empty_weight(request.columns);
  const std::int64_t row_bytes = stack.row_bytes(request.columns);
  auto codes = std::make_unique_for_overwrite<std::uint8_t[]>(request.rows() * row_bytes);
  std::int64_t first_row = 0;
  for (const Module& module : request.modules) {
    Part part = {.module = module.name,
                 .rows = module.rows,
                 .columns = request.columns,
                 .scheme = scheme,
                 .codes = std::span(&codes[first_row * row_bytes], module.rows * row_bytes),
                 .weight = scheme.empty_weight(request.columns)};
    format.read(reader, part);
    if (first_row > 0 && part.weight.permutation != stack.permutation) {
      fail(
          "the g_idx tensors of {} and {} differ, but the two run as one product; quantize them "
          "together, or without act-order",
          request.modules.front().name, module.name);
    }
    stack.permutation = std::move(part.weight.permutation);
    append(stack.scales, part.weight.scales);
    append(stack.zero_points, part.weight.zero_points);
    // The parts have one input, and the largest scale clips it for none of them.
    stack.input_scale = std::max(stack.input_scale, part.weight.input_scale);
    first_row += module.rows;
  }
  stack.codes = std::move(codes);
  stack.scale_type = narrowest_scale_type(stack.scales, request.type);
  const int middle = default_zero_point(stack.coding);
  if (std::ranges::count(stack.zero_points, middle) == std::ssize(stack.zero_points)) {
    stack.zero_points.clear();
  }
  return stack;
}

}  // namespace sailfin
