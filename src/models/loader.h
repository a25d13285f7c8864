#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "models/builder.h"

namespace sailfin {

/// Owns what layers point to on the device.
struct Parameters {
  std::vector<std::unique_ptr<Weight>> weights;
  std::vector<std::unique_ptr<ExpertWeights>> experts;
  std::vector<Buffer> vectors;
};

/// Moves tensors from a checkpoint to the device, and into `parameters`. Without a stream it only
/// checks their names, types and shapes, and gives null for each.
class Loader final : public Builder {
 public:
  Loader(const ModelSpec& model, const ModelOptions& options, TensorSource& tensors,
         Parameters& parameters)
      : Builder(model, options, &tensors), tensors_(tensors), parameters_(parameters) {}

  void skip(const std::string& module) override { tensors_.skip(module); }
  GatedPair<const ExpertWeights*> experts(const Range& local,
                                          const ExpertRequests& requests) override;
  LatentProjections latent_projections(const WeightRequest& request,
                                       const LatentShape& shape) override;
  RmsNorm norm(const std::string& module, std::int64_t size, const NormSpec& spec) override;
  const float* floats(const FloatsRequest& request) override;
  CacheScales cache_scales(const std::string& module) override;
  const std::int32_t* upload(const std::vector<std::int32_t>& values) override;
  const float* constants(const std::vector<float>& values) override;
  std::vector<std::int64_t> integers(const std::string& tensor, std::int64_t size) override;

  /// Fills the RoPE tables, and waits for the stream. Throws Error if a tensor is left over.
  void finish();

 private:
  /// A million positions take a while, in which the weights can load.
  struct PendingTable {
    std::byte* target = nullptr;
    std::future<std::vector<float>> values;
  };

  const Weight* load_weight(const WeightRequest& request) override;
  const float* load_rotations(const RopeTableNeed& need) override;

  bool only_checks() const { return options().stream == nullptr; }
  WeightSource read(WeightRequest request);
  const ExpertWeights* load_experts(std::span<const WeightRequest> requests);
  const ExpertWeights* pack_stack(std::span<const WeightSource> sources);
  std::byte* allocate(std::size_t bytes);
  template <typename T>
  const T* copy_to_device(const std::vector<T>& values);

  TensorSource& tensors_;
  Parameters& parameters_;
  std::vector<PendingTable> tables_;
};

}  // namespace sailfin
