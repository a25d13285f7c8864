#include "checkpoint/hub/serving_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "checkpoint/config/sentence_files.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/tensors/weight_files.h"
#include "core/error.h"

namespace sailfin::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::array kTextFiles = {
    kConfigFile,
    "generation_config.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
    "tokenizer.json",
    "tiktoken.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
};

/// transformers saves templates other than the default one, such as "tool_use", in a folder.
bool is_named_template(const std::string& file) {
  return file.starts_with("additional_chat_templates/") && file.ends_with(".jinja") &&
         is_inner_path(file);
}

}  // namespace

std::set<std::string> text_files_among(const std::set<std::string>& files) {
  std::set<std::string> wanted;
  for (const std::string& file : files) {
    if (std::ranges::count(kTextFiles, file) > 0 || is_named_template(file) ||
        is_sentence_file(file))
      wanted.insert(file);
  }
  return wanted;
}

std::set<std::string> shards_named_by(const fs::path& index) {
  std::set<std::string> shards;
  for (const auto& [shard, tensors] : read_weight_index(index)) {
    // A name that becomes a URL and a file of the cache must be plainer than one that is only read.
    if (!is_inner_path(shard)) {
      fail("{} names {:?}, which is not a file inside the model's folder", index.string(), shard);
    }
    shards.insert(shard);
  }
  return shards;
}

bool has_all_weights(const fs::path& folder) {
  const auto is_present = [&](const std::string& file) { return fs::exists(folder / file); };
  if (is_present(kWeightsFile)) return true;
  return is_present(kWeightsIndexFile) &&
         std::ranges::all_of(shards_named_by(folder / kWeightsIndexFile), is_present);
}

}  // namespace sailfin::hub
