#include "models/loader.h"

#include <cstring>
#include <utility>

#include "core/error.h"
#include "models/rope/rope_table.h"
#include "ops/sampling.h"

namespace sailfin {
namespace {

// Both take an unquantized weight of one part, which may be random.
WeightSource rows_of(WeightSource source, const Range& rows) {
  WeightPart& part = source.parts.front();
  if (part.data != nullptr) {
    part.data =
        static_cast<const std::byte*>(part.data) + rows.first * source.columns * size_of(part.type);
  }
  part.rows = rows.count;
  source.random_seed = random_bits(source.random_seed, rows.first);
  return source;
}

WeightSource transposed(WeightSource source) {
  WeightPart& part = source.parts.front();
  std::swap(part.rows, source.columns);
  if (part.data == nullptr) return source;
  const auto* old = static_cast<const std::byte*>(part.data);
  auto copy =
      std::make_unique_for_overwrite<std::byte[]>(part.rows * source.columns * size_of(part.type));
  const auto move_values = [&]<std::size_t kSize>() {
    std::byte* target = copy.get();
    for (std::int64_t row = 0; row < part.rows; ++row) {
      for (std::int64_t column = 0; column < source.columns; ++column, target += kSize) {
        std::memcpy(target, old + (column * part.rows + row) * kSize, kSize);
      }
    }
  };
  part.type == DType::kFloat32 ? move_values.operator()<4>() : move_values.operator()<2>();
  part.data = copy.get();
  part.owner = std::move(copy);
  return source;
}

}  // namespace

WeightSource Loader::read(WeightRequest request) {
  request.type = options().type;
  if (only_checks()) {
    for (Module& module : request.modules) module.share = Range();
  }
  return tensors_.read_weight(request);
}

std::byte* Loader::allocate(std::size_t bytes) {
  return parameters_.vectors.emplace_back(options().device->allocate(bytes)).get();
}

template <typename T>
const T* Loader::copy_to_device(const std::vector<T>& values) {
  if (only_checks()) return nullptr;
  std::byte* const target = allocate(values.size() * sizeof(T));
  options().stream->copy(target, values.data(), values.size() * sizeof(T));
  return reinterpret_cast<const T*>(target);
}

const Weight* Loader::load_weight(const WeightRequest& request) {
  const WeightSource source = read(request);
  if (only_checks()) return nullptr;
  Ops& ops = options().device->ops();
  return parameters_.weights.emplace_back(ops.pack_weight(*options().stream, source)).get();
}

GatedPair<const ExpertWeights*> Loader::experts(const Range& local,
                                                const ExpertRequests& requests) {
  GatedPair<std::vector<WeightRequest>> all;
  for (std::int64_t expert = local.first; expert < local.end(); ++expert) {
    auto [gate_up, down] = requests(expert);
    all.gate_up.push_back(std::move(gate_up));
    all.down.push_back(std::move(down));
  }
  return {load_experts(all.gate_up), load_experts(all.down)};
}

const ExpertWeights* Loader::load_experts(std::span<const WeightRequest> requests) {
  const WeightRequest& first = requests.front();
  const std::optional<Scheme> scheme = tensors_.scheme_of(first);
  std::vector<WeightSource> sources;
  for (const WeightRequest& request : requests) {
    if (const auto other = tensors_.scheme_of(request); other != scheme) {
      fail(
          "the tensors of {} are {} and those of {} are {}, but a layer's experts run as one "
          "product; quantize them alike",
          first.modules.front().name, described(scheme), request.modules.front().name,
          described(other));
    }
    sources.push_back(read(request));
  }
  return only_checks() ? nullptr : pack_stack(sources);
}

const ExpertWeights* Loader::pack_stack(std::span<const WeightSource> sources) {
  Ops& ops = options().device->ops();
  return parameters_.experts.emplace_back(ops.pack_experts(*options().stream, sources)).get();
}

LatentProjections Loader::latent_projections(const WeightRequest& request,
                                             const LatentShape& shape) {
  const WeightSource whole = read(request);
  if (only_checks()) return {};
  std::vector<WeightSource> keys;
  std::vector<WeightSource> values;
  for (std::int64_t row = 0; row < whole.rows(); row += shape.key_dim + shape.value_dim) {
    keys.push_back(transposed(rows_of(whole, {row, shape.key_dim})));
    values.push_back(rows_of(whole, {row + shape.key_dim, shape.value_dim}));
  }
  return {pack_stack(keys), pack_stack(values)};
}

RmsNorm Loader::norm(const std::string& module, std::int64_t size, const NormSpec& spec) {
  std::vector<float> scale = tensors_.read_floats(module + ".weight", {size}, 1 - spec.offset);
  for (float& value : scale) value = (value + spec.offset) * spec.gain;
  return {.scale = copy_to_device(scale), .epsilon = spec.epsilon};
}

const float* Loader::floats(const FloatsRequest& request) {
  std::vector<float> all = tensors_.read_floats(request.tensor, request.shape, request.dummy_value);
  for (float& value : all) value *= request.gain;
  std::vector<float> kept;
  for (const Range& run : request.runs) {
    kept.insert(kept.end(), all.begin() + run.first, all.begin() + run.end());
  }
  return copy_to_device(request.runs.empty() ? all : kept);
}

CacheScales Loader::cache_scales(const std::string& module) {
  return tensors_.read_cache_scales(module, options().cache_type());
}

const std::int32_t* Loader::upload(const std::vector<std::int32_t>& values) {
  return copy_to_device(values);
}

const float* Loader::constants(const std::vector<float>& values) { return copy_to_device(values); }

std::vector<std::int64_t> Loader::integers(const std::string& tensor, std::int64_t size) {
  return tensors_.read_integers(tensor, size);
}

const float* Loader::load_rotations(const RopeTableNeed& need) {
  if (only_checks()) return nullptr;
  const std::int32_t length = options().max_length;
  tables_.push_back({allocate(need.bytes(length)),
                     std::async(std::launch::async, rope_table, need.rope, need.width, length)});
  return reinterpret_cast<const float*>(tables_.back().target);
}

void Loader::finish() {
  std::size_t dropped = model().layers.size();
  while (model().may_drop_layers && tensors_.skip(model().layer_module(dropped))) ++dropped;
  for (const std::string& module : model().unused_modules) tensors_.skip(module);
  if (model().shares_files) {
    tensors_.check_values();
  } else {
    tensors_.finish();
  }
  if (only_checks()) return;
  for (PendingTable& table : tables_) {
    const std::vector<float> values = table.values.get();
    options().stream->copy(table.target, values.data(), values.size() * sizeof(float));
  }
  options().stream->synchronize();
}

}  // namespace sailfin
