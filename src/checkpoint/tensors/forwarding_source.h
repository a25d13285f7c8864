#pragma once

#include <utility>

#include "checkpoint/tensors/tensor_source.h"

namespace sailfin {

/// The base of a source that changes some answers of another.
class ForwardingSource : public TensorSource {
 public:
  explicit ForwardingSource(std::unique_ptr<TensorSource> source) : source_(std::move(source)) {}

  std::optional<Scheme> scheme_of(const WeightRequest& request) const override {
    return source_->scheme_of(request);
  }
  WeightSource read_weight(const WeightRequest& request) override {
    return source_->read_weight(request);
  }
  std::vector<std::int32_t> row_order(const WeightRequest& request) override {
    return source_->row_order(request);
  }
  std::vector<float> read_floats(const std::string& tensor, const std::vector<std::int64_t>& shape,
                                 float dummy_value) override {
    return source_->read_floats(tensor, shape, dummy_value);
  }
  std::vector<std::int64_t> read_integers(const std::string& tensor, std::int64_t size) override {
    return source_->read_integers(tensor, size);
  }
  CacheScales read_cache_scales(const std::string& module, DType cache_type) override {
    return source_->read_cache_scales(module, cache_type);
  }
  std::string fingerprint() const override { return source_->fingerprint(); }
  bool holds(const std::string& module) const override { return source_->holds(module); }
  bool differ(const std::string& module, const std::string& other) const override {
    return source_->differ(module, other);
  }
  bool skip(const std::string& module) override { return source_->skip(module); }
  void check_values() override { source_->check_values(); }
  void finish() override { source_->finish(); }

 protected:
  std::unique_ptr<TensorSource> source_;
};

}  // namespace sailfin
