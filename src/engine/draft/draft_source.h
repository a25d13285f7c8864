#pragma once

#include <filesystem>
#include <memory>

#include "engine/config/speculation.h"
#include "models/drafters/eagle3.h"

namespace sailfin {

/// The folder of a model that drafts.
class DraftSource {
 public:
  /// Downloads it if need be. Null if the options name none. Throws Error if it does not fit.
  static std::shared_ptr<const DraftSource> find(const EngineOptions& options,
                                                 const ModelSpec& target);

  DraftSource(const EngineOptions& options, const Speculation& asked, const ModelSpec& target);

  DraftMethod method() const { return method_; }
  const DraftModelSpec& spec() const { return spec_; }
  const Config& file() const { return file_; }

  /// For one rank. Throws Error.
  std::unique_ptr<TensorSource> open_weights() const;

 private:
  std::unique_ptr<TensorSource> open_files() const;

  LoadFormat load_format_;
  std::filesystem::path folder_;
  Config file_;
  DraftMethod method_;
  bool quantizes_;
  DraftModelSpec spec_;
};

}  // namespace sailfin
