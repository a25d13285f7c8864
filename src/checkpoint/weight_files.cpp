#include "checkpoint/weight_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "checkpoint/text_names.h"
#include "core/error.h"
#include "core/json.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

/// A dangling link counts, so that the message is about it.
bool is_listed(const fs::path& path) { return exists(symlink_status(path)); }

bool stays_inside(const fs::path& path) {
  // The system would end the name at a zero byte, and so see other parts than these.
  if (path.native().find('\0') != std::string::npos) return false;
  return !path.empty() && path.is_relative() && std::count(path.begin(), path.end(), "..") == 0;
}

/// The names of the tensors that the index expects in each shard.
std::map<std::string, std::vector<std::string>> read_index(const fs::path& index) {
  const Json content = read_json_object(index);
  const auto weight_map = content.find("weight_map");
  if (weight_map == content.end() || !weight_map->is_object() || weight_map->empty()) {
    fail("{} names no weights in \"weight_map\"", index.string());
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, shard] : weight_map->items()) {
    if (!shard.is_string() || !stays_inside(shard.get<std::string>())) {
      fail("{} puts {} in {}, which is not a file inside the model's folder", index.string(), name,
           shard.dump());
    }
    shards[shard.get<std::string>()].push_back(name);
  }
  return shards;
}

}  // namespace

WeightFiles::WeightFiles(const fs::path& folder) {
  if (is_listed(folder / kSingleFile)) {
    add_file(folder / kSingleFile);
  } else if (is_listed(folder / kIndexFile)) {
    add_shards(folder / kIndexFile);
  } else {
    fail(
        "{} has neither {} nor {}; save the model as safetensors with transformers, or pass "
        "--load-format dummy for random weights",
        folder.string(), kSingleFile, kIndexFile);
  }
  drop_text_prefixes();
}

void WeightFiles::drop_text_prefixes() {
  StoredTensors renamed;
  for (auto& [name, tensor] : tensors_) {
    const auto [entry, is_new] = renamed.emplace(without_text_prefix(name), std::move(tensor));
    if (is_new) continue;
    fail("tensor {} is also in {} under another prefix; keep one of the two", name,
         entry->second.file.string());
  }
  tensors_ = std::move(renamed);
}

void WeightFiles::add_file(const fs::path& path) {
  SafetensorsFile file(path);
  mappings_.push_back(std::move(file.mapping));
  tensors_.merge(file.tensors);
  if (file.tensors.empty()) return;
  const std::string& repeated = file.tensors.begin()->first;
  fail("tensor {} is in both {} and {}; download the model again", repeated,
       tensors_.at(repeated).file.string(), path.string());
}

void WeightFiles::add_shards(const fs::path& index) {
  for (const auto& [shard, names] : read_index(index)) {
    const fs::path path = index.parent_path() / shard;
    if (!is_listed(path)) {
      fail("{} is missing, though {} names it; download the model again", path.string(),
           kIndexFile);
    }
    add_file(path);
    for (const std::string& name : names) {
      const auto tensor = tensors_.find(name);
      if (tensor == tensors_.end() || tensor->second.file != path) {
        fail("{} lacks tensor {}, which {} puts there; download the model again", path.string(),
             name, kIndexFile);
      }
    }
  }
}

}  // namespace sailfin
