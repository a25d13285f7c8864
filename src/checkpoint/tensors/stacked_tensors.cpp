#include "checkpoint/tensors/stacked_tensors.h"

#include <cstring>
#include <utility>

#include "core/parallel.h"

namespace sailfin {
namespace {

/// The request's modules as rows of the stack, which count from `first_row` on.
std::vector<Module> rows_of_stack(const WeightRequest& request, std::int64_t first_row) {
  const StackedTensor& stack = *request.stacked;
  const std::int64_t stride = stack.is_interleaved ? std::ssize(request.modules) : 1;
  std::vector<Module> modules;
  for (const Module& module : request.modules) {
    Module& picker = modules.emplace_back(Module{
        stack.tensor, std::max<std::int64_t>(stack.experts, 1) * request.rows(), module.kept()});
    for (std::int64_t row = 0; row < module.rows; ++row) {
      picker.picked.push_back(static_cast<std::int32_t>(first_row + row * stride));
    }
    first_row += stack.is_interleaved ? 1 : module.rows;
  }
  return modules;
}

Shape stack_shape(const WeightRequest& request, Shape of_one) {
  if (request.stacked->experts > 0) of_one.insert(of_one.begin(), request.stacked->experts);
  return of_one;
}

std::vector<WeightPart> read_plain(TensorReader& reader, const WeightRequest& request,
                                   std::span<const std::int32_t> order) {
  const StackedTensor& stack = *request.stacked;
  const Shape shape = stack_shape(request, {request.rows(), request.columns});
  std::vector<WeightPart> parts;
  std::int64_t row = stack.index * request.rows();
  for (const Module& module : request.modules) {
    const KeptRows rows = {module.kept(), order};
    const StoredTensor& tensor = reader.take_floats(
        stack.tensor, {shape}, Range{row + rows.extent().first, rows.extent().count});
    const DType type = *float_type_of(tensor);
    parts.push_back(keep_of_plain({&tensor.bytes[row * request.columns * size_of(type)], type},
                                  request.columns, rows, request.kept_columns()));
    row += module.rows;
  }
  return parts;
}

/// `source` has one column after another, each of `height` values.
template <typename Bits>
void copy_transposed(const std::byte* source, std::int64_t height, const KeptRows& rows,
                     std::int64_t columns, std::byte* target) {
  // The lines that a band writes stay in the cache.
  constexpr std::int64_t kBandRows = 64;
  for_ranges_in_parallel(rows.size(), kBandRows, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < end; ++row) {
        std::memcpy(target + (row * columns + column) * sizeof(Bits),
                    source + (column * height + rows[row]) * sizeof(Bits), sizeof(Bits));
      }
    }
  });
}

std::vector<WeightPart> read_transposed(TensorReader& reader, const WeightRequest& request) {
  const StackedTensor& stack = *request.stacked;
  const Range columns = request.kept_columns();
  const Range stored = {stack.index * request.columns + columns.first, columns.count};
  const StoredTensor& tensor = reader.take_floats(
      stack.tensor, {stack_shape(request, {request.columns, request.rows()})}, stored);
  const DType type = *float_type_of(tensor);
  std::vector<WeightPart> parts;
  for (const Module& module : rows_of_stack(request, 0)) {
    const KeptRows rows = kept_rows_of(module, {});
    auto copy =
        std::make_unique_for_overwrite<std::byte[]>(rows.size() * columns.count * size_of(type));
    (type == DType::kFloat32
         ? copy_transposed<std::uint32_t>
         : copy_transposed<std::uint16_t>)(&tensor.bytes[stored.first * request.rows() *
                                                         size_of(type)],
                                           request.rows(), rows, columns.count, copy.get());
    parts.push_back(
        {.data = copy.get(), .type = type, .rows = rows.size(), .owner = std::move(copy)});
  }
  return parts;
}

/// Qwen3-VL's experts were released so. As in transformers, a square one counts as upright.
bool is_transposed(const TensorReader& reader, const WeightRequest& request) {
  return request.stacked->is_interleaved ||
         (request.rows() != request.columns &&
          reader.find(request.stacked->tensor)->shape ==
              stack_shape(request, {request.columns, request.rows()}));
}

std::vector<float> read_bias(TensorReader& reader, const WeightRequest& request) {
  const StackedTensor& stack = *request.stacked;
  const StoredTensor& tensor = reader.take_floats(
      stack.tensor + "_bias", {stack_shape(request, {request.rows()})}, Range{stack.index, 1});
  if (!request.keeps_bias()) return {};
  const DType type = *float_type_of(tensor);
  std::vector<float> all(request.rows());
  convert(&tensor.bytes[stack.index * all.size() * size_of(type)], type, all.data(),
          DType::kFloat32, all.size());
  std::vector<float> bias;
  for (const Module& module : rows_of_stack(request, 0)) {
    const KeptRows rows = kept_rows_of(module, {});
    for (std::int64_t i = 0; i < rows.size(); ++i) bias.push_back(all[rows[i]]);
  }
  return bias;
}

}  // namespace

bool has_plain_stack(const TensorReader& reader, const WeightRequest& request) {
  return request.stacked && reader.find(request.stacked->tensor) != nullptr;
}

std::optional<Scheme> stack_scheme(const TensorReader& reader, const Format* format,
                                   const WeightRequest& request) {
  if (format == nullptr || !request.stacked) return std::nullopt;
  return format->scheme_of_stack(reader, request.stacked->tensor);
}

void read_stack(TensorReader& reader, const Format* format, const WeightRequest& request,
                std::span<const std::int32_t> order, WeightSource& source) {
  if (const std::optional<Scheme> scheme = stack_scheme(reader, format, request)) {
    WeightRequest picking = request;
    picking.modules = rows_of_stack(request, request.stacked->index * request.rows());
    source.quantized = read_quantized(reader, *format, picking, *scheme, {});
    for (const Module& module : request.modules)
      source.parts.push_back({.rows = module.kept().count});
  } else if (is_transposed(reader, request)) {
    source.parts = read_transposed(reader, request);
  } else {
    source.parts = read_plain(reader, request, order);
  }
  if (request.has_bias) source.bias = read_bias(reader, request);
}

}  // namespace sailfin
