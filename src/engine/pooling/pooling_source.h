#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/open_device.h"
#include "checkpoint/config/sentence_files.h"
#include "engine/config/model_text.h"
#include "models/pooling/pooling_model.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Throws Error for values of --runner, --convert and --pooler-config that suit no model.
void check_pooling_options(const EngineOptions& options);

/// Whether the model is to embed or to score, by the options or else by its files. Throws Error.
bool is_pooling(const EngineOptions& options, const std::filesystem::path& folder);

/// The folder of such a model, as checked options want it read.
struct PoolingSource {
  /// Throws Error, also for options that go only with a model that generates.
  PoolingSource(EngineOptions options, std::filesystem::path folder);

  std::unique_ptr<TensorSource> open_weights() const;
  /// For the log: "embeddings of 384 values, from the mean of the tokens, normalized".
  std::string description() const;

  EngineOptions options;
  std::filesystem::path folder;
  Config file;
  SentenceFiles sentence;
  ModelText text;
  PoolingSpec spec;
  /// The defaults of a request's fields.
  bool uses_activation = true;
  std::int32_t dimensions = 0;
  /// Set if config.json says which numbers of dimensions the model was trained for.
  std::optional<std::vector<std::int64_t>> allowed_dimensions;
  bool uses_template = false;
  /// The most tokens of a text.
  std::int32_t max_length = 0;
};

/// What a start on a kind of device comes to.
struct PoolingPlan {
  /// Without a device. Its rows hold a full step, and also the longest text.
  ModelOptions model;
  /// A step takes no more, unless it has one text.
  std::int32_t step_rows = 0;
  PoolingFootprint footprint;
  /// Why it does not fit, if it does not.
  std::optional<std::string> shortage;
};

/// Throws the Error that loading would for a model that is not supported, or for wrong tensors.
PoolingPlan plan_pooling(const PoolingSource& source, std::span<const PlannedDevice> devices);

}  // namespace sailfin
