#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/tensors/mapped_file.h"
#include "checkpoint/tensors/safetensors.h"

namespace sailfin {

/// All tensors of a model's folder: those of model.safetensors, or else those of the shards that
/// model.safetensors.index.json names, or else those of its only safetensors file. They go by their
/// names without_text_prefix().
class WeightFiles {
 public:
  /// Throws Error if a file is missing or damaged, or if the index and the shards disagree.
  explicit WeightFiles(const std::filesystem::path& folder);

  const StoredTensors& tensors() const { return tensors_; }

  // As in MappedFile.
  bool has_lost_bytes() const;
  void check_unchanged() const;

 private:
  void add_file(const std::filesystem::path& path);
  void add_shards(const std::filesystem::path& index);
  void drop_text_prefixes();

  std::vector<MappedFile> mappings_;
  StoredTensors tensors_;
};

/// The names of the tensors that an index expects in each shard. Throws Error if a shard would lie
/// outside the index's folder.
std::map<std::string, std::vector<std::string>> read_weight_index(
    const std::filesystem::path& index);

/// Whether the folder has weights in any format, readable or not.
bool holds_weights(const std::filesystem::path& folder);

}  // namespace sailfin
