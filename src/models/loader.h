#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "models/model.h"

namespace sailfin {

/// Owns what layers point to on the device.
struct Parameters {
  std::vector<std::unique_ptr<Weight>> weights;
  std::vector<std::unique_ptr<ExpertWeights>> experts;
  std::vector<Buffer> vectors;
};

/// Moves tensors from a checkpoint to the device, and into `parameters`. Without a stream it only
/// checks their names, types and shapes, and gives null for each.
class Loader {
 public:
  Loader(TensorSource& tensors, const ModelOptions& options, Parameters& parameters)
      : tensors_(tensors), options_(options), parameters_(parameters) {}

  /// Sets the request's type.
  const Weight* weight(WeightRequest request);
  /// The same for one projection of each local expert. Throws Error unless they share a scheme.
  const ExpertWeights* experts(std::span<const WeightRequest> requests);
  RmsNorm norm(const std::string& module, std::int64_t size, const ModelSpec& config);
  /// Dummy weights give zeros.
  const float* bias(const std::string& tensor, std::int64_t size);
  CacheScales cache_scales(const std::string& module);

  template <typename T>
  const T* upload(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(upload_bytes(std::as_bytes(std::span(values))));
  }

  /// As TensorSource::skip.
  void skip(const std::string& module) { tensors_.skip(module); }

  const TensorSource& tensors() const { return tensors_; }
  const ModelOptions& options() const { return options_; }

 private:
  bool only_checks() const { return options_.stream == nullptr; }
  WeightSource read(WeightRequest request);
  const std::byte* upload_bytes(std::span<const std::byte> bytes);

  TensorSource& tensors_;
  const ModelOptions& options_;
  Parameters& parameters_;
};

}  // namespace sailfin
