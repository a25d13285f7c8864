#include "checkpoint/file_source.h"

#include <cstring>
#include <utility>

#include "checkpoint/cache_scales.h"
#include "checkpoint/fingerprint.h"
#include "checkpoint/formats/format.h"
#include "checkpoint/tensor_reader.h"

namespace sailfin {
namespace {

class FileSource final : public TensorSource {
 public:
  FileSource(const std::filesystem::path& folder, std::shared_ptr<const Format> format)
      : reader_(folder), format_(std::move(format)) {}

  std::optional<Scheme> scheme_of(const WeightRequest& request) const override {
    if (!format_ || request.role == WeightRole::kEmbedding || is_stacked(request))
      return std::nullopt;
    return shared_scheme(request, [&](const std::string& module) { return stored_scheme(module); });
  }

  WeightSource read_weight(const WeightRequest& request) override {
    WeightSource source = {
        .columns = request.columns, .activation = request.activation, .type = request.type};
    if (is_stacked(request)) {
      source.parts = read_stacked(request);
      return source;
    }
    if (const auto scheme = scheme_of(request)) {
      source.quantized = read_quantized(reader_, *format_, request, *scheme);
    }
    for (const Module& module : request.modules) {
      source.parts.push_back(source.quantized ? WeightPart{.rows = module.rows}
                                              : read_plain(module, request.columns));
      if (request.has_bias) {
        const std::vector<float> bias = reader_.read_floats(module.name + ".bias", {{module.rows}});
        source.bias.insert(source.bias.end(), bias.begin(), bias.end());
      } else if (source.quantized) {
        // Some versions of AutoGPTQ give every layer one.
        reader_.skip_if_zero(module.name + ".bias");
      }
    }
    return source;
  }

  std::vector<float> read_norm(const std::string& module, std::int64_t size) override {
    return reader_.read_floats(module + ".weight", {{size}});
  }

  CacheScales read_cache_scales(const std::string& module, DType cache_type) override {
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
  void finish() override { reader_.check_all_read(); }

 private:
  /// The files decide whether a module is quantized: lists of ignored ones are often incomplete.
  std::optional<Scheme> stored_scheme(const std::string& module) const {
    const StoredTensor* weight = reader_.find(module + ".weight");
    if (weight != nullptr && float_type_of(*weight)) return std::nullopt;
    return format_->scheme_of(module);
  }

  WeightPart read_plain(const Module& module, std::int64_t columns) {
    const StoredTensor& tensor =
        reader_.take_floats(module.name + ".weight", {{module.rows, columns}});
    return {.data = tensor.bytes.data(), .type = *float_type_of(tensor), .rows = module.rows};
  }

  bool is_stacked(const WeightRequest& request) const {
    return request.stacked && reader_.find(request.stacked->tensor) != nullptr;
  }

  std::vector<WeightPart> read_stacked(const WeightRequest& request) {
    const auto& [name, index, experts] = *request.stacked;
    const StoredTensor& tensor =
        reader_.take_floats(name, {{experts, request.rows(), request.columns}});
    const DType type = *float_type_of(tensor);
    std::vector<WeightPart> parts;
    std::int64_t row = index * request.rows();
    for (const Module& module : request.modules) {
      parts.push_back({.data = &tensor.bytes[row * request.columns * size_of(type)],
                       .type = type,
                       .rows = module.rows});
      row += module.rows;
    }
    return parts;
  }

  TensorReader reader_;
  std::shared_ptr<const Format> format_;
};

}  // namespace

std::unique_ptr<TensorSource> open_file_source(const std::filesystem::path& folder,
                                               std::shared_ptr<const Format> format) {
  return std::make_unique<FileSource>(folder, std::move(format));
}

}  // namespace sailfin
