#include "checkpoint/tensors/file_source.h"

#include <cstring>
#include <utility>

#include "checkpoint/quant/cache_scales.h"
#include "checkpoint/quant/formats/format.h"
#include "checkpoint/sharding/row_cut.h"
#include "checkpoint/tensors/fingerprint.h"
#include "checkpoint/tensors/stacked_tensors.h"
#include "checkpoint/tensors/tensor_reader.h"
#include "core/log.h"

namespace sailfin {
namespace {

class FileSource final : public TensorSource {
 public:
  FileSource(const std::filesystem::path& folder, std::shared_ptr<const Format> format)
      : reader_(folder), format_(std::move(format)) {}

  std::optional<Scheme> scheme_of(const WeightRequest& request) const override {
    if (!may_be_quantized(request) || request.role == WeightRole::kLatent) return std::nullopt;
    if (const auto scheme = stack_scheme(reader_, format_.get(), request)) return scheme;
    return shared_scheme(request, [&](const std::string& module) { return stored_scheme(module); });
  }

  WeightSource read_weight(const WeightRequest& request) override {
    reader_.set_reads_ahead(request.kept_rows() > 0);
    WeightSource source = {.columns = request.kept_columns().count,
                           .activation = request.activation,
                           .gating = request.gating,
                           .type = request.type};
    const std::vector<std::int32_t> order = row_order(request);
    if (has_plain_stack(reader_, request) || stack_scheme(reader_, format_.get(), request)) {
      read_stack(reader_, format_.get(), request, order, source);
      return source;
    }
    if (const auto scheme = scheme_of(request)) {
      source.quantized = read_quantized(reader_, *format_, request, *scheme, order);
    }
    for (const Module& module : request.modules) {
      const KeptRows rows = kept_rows_of(module, order);
      const std::optional<Scheme> own =
          may_be_quantized(request) ? stored_scheme(module.name) : std::nullopt;
      if (source.quantized) {
        source.parts.push_back({.rows = rows.size()});
      } else if (own) {
        source.parts.push_back(read_dequantized(reader_, *format_, request, module, *own, order));
        if (request.role != WeightRole::kLatent) note_mixture(request);
      } else {
        source.parts.push_back(read_plain(request, module, rows));
      }
      if (request.has_bias) {
        const std::vector<float> bias = reader_.read_floats(module.name + ".bias", {{module.rows}});
        for (std::int64_t i = 0; request.keeps_bias() && i < rows.size(); ++i) {
          source.bias.push_back(bias[rows[i]]);
        }
      } else if (own) {
        // Some versions of AutoGPTQ give every layer one.
        reader_.skip_if_zero(module.name + ".bias");
      }
    }
    return source;
  }

  std::vector<std::int32_t> row_order(const WeightRequest& request) override {
    if (!format_ || !request.sorted_for || !holds(*request.sorted_for)) return {};
    const std::optional<Scheme> scheme = stored_scheme(*request.sorted_for);
    if (!scheme) return {};
    return format_->column_order(reader_, *request.sorted_for, request.modules.front().rows,
                                 *scheme);
  }

  std::vector<float> read_floats(const std::string& tensor, const Shape& shape,
                                 float /*dummy_value*/) override {
    return reader_.read_floats(tensor, {shape});
  }

  std::vector<std::int64_t> read_integers(const std::string& tensor, std::int64_t size) override {
    const StoredTensor& stored = reader_.take(tensor, {"I64", "I32"}, {{size}});
    const auto widen = [&]<typename T>(std::vector<T> values) {
      std::memcpy(values.data(), stored.bytes.data(), stored.bytes.size());
      return std::vector<std::int64_t>(values.begin(), values.end());
    };
    return stored.type == "I64" ? widen(std::vector<std::int64_t>(size))
                                : widen(std::vector<std::int32_t>(size));
  }

  CacheScales read_cache_scales(const std::string& module, DType cache_type) override {
    if (!std::exchange(has_read_scales_, true)) log_unused_cache_scales(reader_, cache_type);
    return take_cache_scales(reader_, module, cache_type);
  }

  std::string fingerprint() const override { return fingerprint_of(reader_.tensors()); }

  bool holds(const std::string& module) const override {
    return reader_.first_within(module).has_value();
  }

  bool differ(const std::string& module, const std::string& other) const override {
    if (!holds(module) || !holds(other)) return false;
    const StoredTensor* first = reader_.find(module + ".weight");
    const StoredTensor* second = reader_.find(other + ".weight");
    return first == nullptr || second == nullptr || first->type != second->type ||
           first->shape != second->shape ||
           std::memcmp(first->bytes.data(), second->bytes.data(), first->bytes.size()) != 0;
  }

  bool skip(const std::string& module) override { return reader_.skip_within(module); }
  void check_values() override { reader_.check_values(); }
  void finish() override {
    reader_.check_values();
    reader_.check_all_read();
  }

 private:
  bool may_be_quantized(const WeightRequest& request) const {
    return format_ && request.role != WeightRole::kEmbedding && request.kernel.empty() &&
           !has_plain_stack(reader_, request);
  }

  void note_mixture(const WeightRequest& request) {
    if (request.kept_rows() == 0 || std::exchange(has_noted_mixture_, true)) return;
    log_warning(
        "The parts of {} have different schemes but run as one GEMM, so such layers are "
        "dequantized; quantize them alike to save memory and time",
        request.name);
  }

  /// The files decide whether a module is quantized: lists of ignored ones are often incomplete.
  std::optional<Scheme> stored_scheme(const std::string& module) const {
    const StoredTensor* weight = reader_.find(module + ".weight");
    if (weight != nullptr && float_type_of(*weight)) return std::nullopt;
    return format_->scheme_of(module);
  }

  WeightPart read_plain(const WeightRequest& request, const Module& module, const KeptRows& rows) {
    if (!request.kernel.empty()) return read_kernels(request, module);
    const StoredTensor& tensor = reader_.take_floats(
        module.name + ".weight", {{module.rows, request.columns}}, rows.extent());
    return keep_of_plain({tensor.bytes.data(), *float_type_of(tensor)}, request.columns, rows,
                         request.kept_columns());
  }

  WeightPart read_kernels(const WeightRequest& request, const Module& module) {
    Shape shape = request.kernel;
    shape.insert(shape.begin(), module.rows);
    Shape squeezed = shape;
    std::erase(squeezed, 1);
    const StoredTensor& tensor = reader_.take_floats(module.name + ".weight", {shape, squeezed});
    const DType type = *float_type_of(tensor);
    const std::size_t stored_bytes = tensor.bytes.size() / module.rows;
    const std::size_t row_bytes = request.columns * size_of(type);
    const std::int64_t rows = module.kept().count;
    auto copy = std::make_unique<std::byte[]>(rows * row_bytes);
    for (std::int64_t row = 0; row < rows; ++row) {
      std::memcpy(&copy[row * row_bytes], &tensor.bytes[row * stored_bytes], stored_bytes);
    }
    return {.data = copy.get(), .type = type, .rows = rows, .owner = std::move(copy)};
  }

  TensorReader reader_;
  std::shared_ptr<const Format> format_;
  bool has_read_scales_ = false;
  bool has_noted_mixture_ = false;
};

}  // namespace

std::unique_ptr<TensorSource> open_file_source(const std::filesystem::path& folder,
                                               std::shared_ptr<const Format> format) {
  return std::make_unique<FileSource>(folder, std::move(format));
}

}  // namespace sailfin
