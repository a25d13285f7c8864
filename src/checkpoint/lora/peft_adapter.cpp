#include "checkpoint/lora/peft_adapter.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <functional>
#include <string_view>

#include "checkpoint/lora/peft_config.h"
#include "checkpoint/lora/peft_files.h"
#include "checkpoint/tensors/tensor_reader.h"
#include "checkpoint/tensors/text_names.h"
#include "core/error.h"

namespace sailfin {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";
constexpr std::string_view kSuffixOfA = ".lora_A.weight";
constexpr std::string_view kSuffixOfB = ".lora_B.weight";

WeightPart matrix_of(const StoredTensors& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("{} lacks tensor {}", kAdapterWeightsFile, name);
  const StoredTensor& tensor = found->second;
  const std::optional<DType> type = float_type_of(tensor);
  if (!type || tensor.shape.size() != 2 || tensor.bytes.empty()) {
    fail("tensor {} is {} [{}], but it must be a matrix of BF16, F16 or F32", name, tensor.type,
         fmt::join(tensor.shape, ", "));
  }
  return {tensor.bytes.data(), *type, tensor.shape.front()};
}

LoraModule read_module(const StoredTensors& tensors, const std::string& stem,
                       const std::string& name, const PeftConfig& config) {
  const std::string a = stem + std::string(kSuffixOfA);
  const std::string b = stem + std::string(kSuffixOfB);
  LoraModule module = {.a = matrix_of(tensors, a),
                       .b = matrix_of(tensors, b),
                       .columns = tensors.at(a).shape.back(),
                       .scale = static_cast<float>(config.scale_of(name))};
  const std::int64_t rank = config.rank_of(name);
  if (module.rank() != rank || tensors.at(b).shape.back() != rank) {
    fail(
        "the tensors of {} have ranks {} and {}, but {} gives it {}; check that both files are "
        "of one adapter",
        name, module.rank(), tensors.at(b).shape.back(), kAdapterConfigFile, rank);
  }
  return module;
}

std::string_view bytes_of(const WeightPart& matrix, std::int64_t columns) {
  return {static_cast<const char*>(matrix.data), size_of(matrix.type) * matrix.rows * columns};
}

}  // namespace

PeftAdapter::PeftAdapter(const std::filesystem::path& folder) {
  for (const char* file : {kAdapterConfigFile, kAdapterWeightsFile}) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(folder / file, ignored)) continue;
    fail("{} has no {}; name a folder that PEFT's save_pretrained wrote", folder.string(), file);
  }
  const PeftConfig config(
      Config(JsonField::read_file(folder / kAdapterConfigFile).json(), kAdapterConfigFile));
  const StoredTensors& tensors = file_.emplace(folder / kAdapterWeightsFile).tensors;
  for (const auto& [name, tensor] : tensors) {
    if (!name.ends_with(kSuffixOfA) && !name.ends_with(kSuffixOfB)) {
      fail(
          "tensor {} is not the lora_A or lora_B of a linear layer, and no others are supported; "
          "merge the adapter into the model, and serve that",
          name);
    }
    const std::string stem = name.substr(0, name.size() - kSuffixOfA.size());
    const std::string module = stem.substr(stem.starts_with(kPrefix) ? kPrefix.size() : 0);
    const LoraModule read = read_module(tensors, stem, module, config);
    if (modules_.try_emplace(module, read).first->second.a.data != read.a.data) {
      fail("{} has the tensors of {} under two names", kAdapterWeightsFile, module);
    }
  }
  if (modules_.empty()) fail("{} has no tensors; save the adapter again", kAdapterWeightsFile);
}

std::uint64_t PeftAdapter::digest() const {
  const std::hash<std::string_view> hash;
  std::string summary;
  for (const auto& [name, module] : modules_) {
    summary +=
        fmt::format("{} {} {} {};", name, module.scale, hash(bytes_of(module.a, module.columns)),
                    hash(bytes_of(module.b, module.rank())));
  }
  return hash(summary);
}

std::string common_module_name(const std::string& module) {
  std::string name = without_text_prefix(module);
  for (const auto& [released, renamed] :
       {std::pair<std::string_view, std::string_view>(".block_sparse_moe.", ".mlp."),
        {".self_attn.index_", ".self_attn.indexer."}}) {
    if (const std::size_t place = name.find(released); place != std::string::npos) {
      name.replace(place, released.size(), renamed);
    }
  }
  return name;
}

}  // namespace sailfin
