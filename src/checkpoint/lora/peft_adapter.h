#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/tensors/safetensors.h"
#include "ops/weights.h"

namespace sailfin {

/// What an adapter adds to one linear layer: scale * B * A * x.
struct LoraModule {
  /// [rank][columns]
  WeightPart a;
  /// [rows][rank]
  WeightPart b;
  std::int64_t columns = 0;
  float scale = 0;

  std::int64_t rank() const { return a.rows; }
};

/// A LoRA adapter's folder, as PEFT writes it. The tensors say which modules it has.
class PeftAdapter {
 public:
  /// Throws Error if a file is missing or damaged, or asks for anything but plain LoRA.
  explicit PeftAdapter(const std::filesystem::path& folder);

  /// By their names in the model that it was trained on. They point into this object.
  const std::map<std::string, LoraModule>& modules() const { return modules_; }
  /// A hash of all that the modules hold.
  std::uint64_t digest() const;
  /// As in MappedFile.
  void check_unchanged() const { file_->mapping.check_unchanged(); }

 private:
  std::optional<SafetensorsFile> file_;
  std::map<std::string, LoraModule> modules_;
};

/// An adapter has transformers' names, and a checkpoint may have those of its release.
/// This is the same for both.
std::string common_module_name(const std::string& module);

}  // namespace sailfin
