#include "models/loader.h"

#include <utility>

#include "core/error.h"

namespace sailfin {

WeightSource Loader::read(WeightRequest request) {
  request.type = options_.type;
  if (only_checks()) {
    for (Module& module : request.modules) module.share = Range();
  }
  return tensors_.read_weight(request);
}

const Weight* Loader::weight(WeightRequest request) {
  const WeightSource source = read(std::move(request));
  if (only_checks()) return nullptr;
  Ops& ops = options_.device->ops();
  return parameters_.weights.emplace_back(ops.pack_weight(*options_.stream, source)).get();
}

const ExpertWeights* Loader::experts(std::span<const WeightRequest> requests) {
  const std::optional<Scheme> scheme = tensors_.scheme_of(requests.front());
  std::vector<WeightSource> sources;
  for (const WeightRequest& request : requests) {
    if (const auto other = tensors_.scheme_of(request); other != scheme) {
      fail(
          "the tensors of {} are {} and those of {} are {}, but a layer's experts run as one "
          "product; quantize them alike",
          requests.front().modules.front().name, described(scheme), request.modules.front().name,
          described(other));
    }
    sources.push_back(read(request));
  }
  if (only_checks()) return nullptr;
  Ops& ops = options_.device->ops();
  return parameters_.experts.emplace_back(ops.pack_experts(*options_.stream, sources)).get();
}

RmsNorm Loader::norm(const std::string& module, std::int64_t size, const ModelSpec& config) {
  std::vector<float> scale = tensors_.read_vector(module + ".weight", size, 1 - config.norm_offset);
  for (float& value : scale) value += config.norm_offset;
  return {.scale = upload(scale), .epsilon = config.norm_epsilon};
}

const float* Loader::bias(const std::string& tensor, std::int64_t size) {
  return upload(tensors_.read_vector(tensor, size, 0));
}

CacheScales Loader::cache_scales(const std::string& module) {
  return tensors_.read_cache_scales(module,
                                    options_.has_fp8_cache ? DType::kFloat8 : options_.type);
}

const std::byte* Loader::upload_bytes(std::span<const std::byte> bytes) {
  if (only_checks()) return nullptr;
  const Buffer& buffer = parameters_.vectors.emplace_back(options_.device->allocate(bytes.size()));
  options_.stream->copy(buffer.get(), bytes.data(), bytes.size());
  return buffer.get();
}

}  // namespace sailfin
