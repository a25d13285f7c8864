#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/config/config.h"
#include "checkpoint/tensors/tensor_source.h"
#include "engine/config/speculation.h"
#include "models/drafters/draft_model_spec.h"

namespace sailfin {

/// A checkpoint's folder, and how its weights are read.
struct CheckpointFiles {
  std::filesystem::path folder;
  /// Its config.json.
  Config file;
  LoadFormat load_format = LoadFormat::kSafetensors;

  /// As they are stored. Throws Error.
  std::unique_ptr<TensorSource> open() const;
};

/// The files of a model that drafts.
class DraftSource {
 public:
  /// The one that the options name, downloaded if need be, or by default the target's MTP head.
  /// Null if there is none. Throws Error if one that was asked for does not fit.
  static std::shared_ptr<const DraftSource> find(const EngineOptions& options,
                                                 const CheckpointFiles& target_files,
                                                 const ModelSpec& target);

  DraftSource(const Speculation& asked, CheckpointFiles files, CheckpointFiles target_files,
              const ModelSpec& target);

  DraftMethod method() const { return method_; }
  const DraftModelSpec& spec() const { return spec_; }
  const Config& file() const { return files_.file; }

  /// For one rank. Throws Error.
  std::unique_ptr<TensorSource> open_weights() const;

 private:
  CheckpointFiles files_;
  CheckpointFiles target_files_;
  DraftMethod method_;
  bool quantizes_;
  DraftModelSpec spec_;
  /// The target's module from which it makes a head of its own, if it does.
  std::optional<std::string> copied_head_;
};

}  // namespace sailfin
