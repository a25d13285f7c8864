#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace sailfin {

struct ModelLocation {
  /// A folder, or a name on the hub.
  std::string model;
  std::string revision = "main";
  /// Without weights, only the config, tokenizer and template files are fetched.
  bool needs_weights = true;
  /// Gets the folder once those files are there, if weights are yet to be fetched. It throws Error
  /// if they would be of no use.
  std::function<void(const std::filesystem::path& folder)> before_weights;
  /// Whether it is a LoRA adapter, which has only PEFT's two files.
  bool is_adapter = false;
};

/// The folder that holds the model's files: the given one, or a snapshot in huggingface_hub's
/// cache, downloaded as far as need be. Throws Error.
std::filesystem::path find_model_folder(const ModelLocation& location);

}  // namespace sailfin
