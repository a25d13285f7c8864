// Joins the modules of a fused weight, such as q, k and v.

#include <algorithm>
#include <utility>

#include "checkpoint/quant/formats/format.h"
#include "checkpoint/sharding/column_cut.h"
#include "checkpoint/sharding/sharding.h"
#include "core/error.h"
#include "core/parallel.h"
#include "ops/quantization.h"

namespace sailfin {
namespace {

template <typename T>
void append(std::vector<T>& values, std::vector<T> more) {
  if (values.empty()) {
    values = std::move(more);
  } else {
    values.insert(values.end(), more.begin(), more.end());
  }
}

std::vector<std::int32_t> shared_column_order(TensorReader& reader, const Format& format,
                                              const WeightRequest& request, const Scheme& scheme) {
  const std::string& first = request.modules.front().name;
  std::vector<std::int32_t> order = format.column_order(reader, first, request.columns, scheme);
  for (const Module& module : std::span(request.modules).subspan(1)) {
    if (format.column_order(reader, module.name, request.columns, scheme) != order) {
      fail(
          "the g_idx tensors of {} and {} differ, but the two run as one product; quantize them "
          "together, or without act-order",
          first, module.name);
    }
  }
  return order;
}

/// As Part::kept_columns.
Range columns_around(const WeightRequest& request, const Scheme& scheme) {
  constexpr std::int64_t kWordColumns = 8;
  const Range words = widened(request.kept_columns(), kWordColumns, request.columns);
  const std::int64_t lead = scheme.group_size == 0 ? 0 : words.first % scheme.group_size;
  return {words.first - lead, words.count + lead};
}

}  // namespace

std::optional<Scheme> shared_scheme(
    const WeightRequest& request,
    const std::function<std::optional<Scheme>(const std::string& module)>& scheme_of) {
  const std::optional<Scheme> scheme = scheme_of(request.modules.front().name);
  for (const Module& module : request.modules) {
    if (scheme_of(module.name) != scheme) return std::nullopt;
  }
  return scheme;
}

QuantizedWeight read_quantized(TensorReader& reader, const Format& format,
                               const WeightRequest& request, const Scheme& scheme,
                               std::span<const std::int32_t> row_order) {
  std::vector<std::int32_t> order = shared_column_order(reader, format, request, scheme);
  // Under act-order, the columns of a group lie all over a row.
  const Range columns = order.empty() ? columns_around(request, scheme) : Range{0, request.columns};
  const std::int64_t rows = request.kept_rows();
  QuantizedWeight stack = scheme.empty_weight(columns.count);
  const std::int64_t row_bytes = stack.row_bytes(columns.count);
  const std::shared_ptr<std::uint8_t[]> codes =
      std::make_unique_for_overwrite<std::uint8_t[]>(rows * row_bytes);
  std::int64_t first_row = 0;
  for (const Module& module : request.modules) {
    Part part = {.module = module.name,
                 .rows = module.rows,
                 .columns = request.columns,
                 .experts = request.stacked ? request.stacked->experts : 0,
                 .scheme = scheme,
                 .kept_rows = kept_rows_of(module, row_order),
                 .kept_columns = columns,
                 .codes = std::span(&codes[first_row * row_bytes], module.kept().count * row_bytes),
                 .weight = scheme.empty_weight(columns.count)};
    format.read(reader, part);
    using Bytes = std::shared_ptr<const std::uint8_t[]>;
    stack.codes.runs.push_back({part.stored_codes == nullptr ? Bytes(codes, part.codes.data())
                                                             : Bytes(Bytes(), part.stored_codes),
                                first_row * row_bytes});
    append(stack.scales, std::move(part.weight.scales));
    append(stack.zero_points, std::move(part.weight.zero_points));
    // The parts have one input, and the largest scale clips it for none of them.
    stack.input_scale = std::max(stack.input_scale, part.weight.input_scale);
    first_row += module.kept().count;
  }
  const Range share = counted_within(request.kept_columns(), columns);
  if (share.count == request.columns && !order.empty()) {
    // All columns are kept, so they can be sorted where they lie.
    pick_codes(stack.codes, scheme.coding, rows, share.count, order, codes.get());
    stack.codes = {codes};
    if (!request.has_sorted_input) stack.permutation = std::move(order);
  } else {
    stack = keep_columns(std::move(stack), rows, columns.count,
                         {share, order, request.has_sorted_input});
  }
  stack.scale_type = narrowest_scale_type(stack.scales, request.type);
  const int middle = default_zero_point(stack.coding);
  if (std::ranges::count(stack.zero_points, middle) == std::ssize(stack.zero_points)) {
    stack.zero_points.clear();
  }
  return stack;
}

WeightPart read_dequantized(TensorReader& reader, const Format& format, WeightRequest request,
                            const Module& module, const Scheme& scheme,
                            std::span<const std::int32_t> row_order) {
  constexpr std::int64_t kBandRows = 64;
  request.modules = {module};
  const QuantizedWeight weight = read_quantized(reader, format, request, scheme, row_order);
  const std::int64_t rows = request.kept_rows();
  const std::int64_t columns = request.kept_columns().count;
  const std::size_t row_bytes = columns * size_of(request.type);
  auto values = std::make_unique_for_overwrite<std::byte[]>(rows * row_bytes);
  for_ranges_in_parallel(rows, kBandRows, [&](std::int64_t first, std::int64_t end) {
    std::vector<float> wide(columns);
    for (std::int64_t row = first; row < end; ++row) {
      dequantize_row(weight, row, wide);
      convert(wide.data(), DType::kFloat32, &values[row * row_bytes], request.type, columns);
    }
  });
  return {.data = values.get(), .type = request.type, .rows = rows, .owner = std::move(values)};
}

}  // namespace sailfin
