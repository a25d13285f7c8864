#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/open_device.h"
#include "checkpoint/config/generation_config.h"
#include "engine/config/settings.h"
#include "models/model.h"
#include "ops/mesh.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Throws Error for values of --quantization and --online-quant-config that suit no checkpoint.
void check_quantization(const EngineOptions& options);

/// The value of --dtype, or nothing for "auto". Throws Error.
std::optional<DType> parse_dtype(std::string_view name);
/// Throws Error if --max-model-len is more than the model is made for.
void check_max_model_len(const EngineOptions& options, const ModelSpec& model);
/// Quantized as the options and `file`, the folder's config.json, say. Throws Error.
std::unique_ptr<TensorSource> open_weights(const EngineOptions& options,
                                           const std::filesystem::path& folder, const Config& file);

/// What a node needs before it can load a model.
struct HostResources {
  std::filesystem::path folder;
  /// One for each of its ranks.
  std::vector<PlacedDevice> devices;
};

/// Checks the options, opens the devices and downloads the model if need be. Throws Error.
HostResources gather_resources(const EngineOptions& options);

/// A model's folder, as checked options want it read.
struct ModelSource {
  /// Throws Error.
  ModelSource(EngineOptions options, std::filesystem::path folder);

  /// For one rank. Throws Error.
  std::unique_ptr<TensorSource> open_weights() const;
  /// Its generation_config.json, with the options' overrides. Throws Error.
  GenerationConfig read_defaults() const;
  // As check_tensors().
  void check_weights(const ModelOptions& model_options) const;
  void check_drafter(const Settings& settings, const ModelOptions& model_options) const;
  CheckpointFiles files() const { return {folder, file, parse_load_format(options.load_format)}; }

  EngineOptions options;
  std::filesystem::path folder;
  /// Its config.json.
  Config file;
  ModelSpec config;
  /// Null unless a model may draft. See settle_on().
  std::shared_ptr<const DraftSource> drafter;
};

/// For sizing and checking.
ModelOptions model_options(const Planner& planner, const Settings& settings,
                           const Partition& partition);
/// For loading.
ModelOptions model_options(Device& device, Stream* stream, const Settings& settings,
                           const Partition& partition);

/// For the replica that `rank` is in, without a rendezvous.
MeshOptions mesh_options(const ModelSpec& config, const Settings& settings, int rank);

}  // namespace sailfin
