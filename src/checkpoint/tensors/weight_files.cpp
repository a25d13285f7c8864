#include "checkpoint/tensors/weight_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <utility>

#include "checkpoint/tensors/text_names.h"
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

std::vector<fs::path> files_ending_in(const fs::path& folder, std::string_view ending) {
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().native().ends_with(ending)) files.push_back(entry.path());
  }
  return files;
}

}  // namespace

std::map<std::string, std::vector<std::string>> read_weight_index(const fs::path& index) {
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

bool holds_weights(const fs::path& folder) {
  const auto has = [&](const char* ending) { return !files_ending_in(folder, ending).empty(); };
  return std::ranges::any_of(
      std::array{".safetensors", "model.bin", ".bin.index.json", ".gguf", ".pth"}, has);
}

WeightFiles::WeightFiles(const fs::path& folder) {
  if (is_listed(folder / kSingleFile)) {
    add_file(folder / kSingleFile);
  } else if (is_listed(folder / kIndexFile)) {
    add_shards(folder / kIndexFile);
  } else if (const auto files = files_ending_in(folder, ".safetensors"); files.size() == 1) {
    // AutoGPTQ names it after the bits and groups.
    add_file(files.front());
  } else {
    fail(
        "{} has neither {} nor {}; save the model as safetensors with transformers, or pass "
        "--load-format dummy for random weights",
        folder.string(), kSingleFile, kIndexFile);
  }
  drop_text_prefixes();
}

bool WeightFiles::has_lost_bytes() const {
  return std::ranges::any_of(mappings_, &MappedFile::has_lost_bytes);
}

void WeightFiles::check_unchanged() const {
  std::ranges::for_each(mappings_, &MappedFile::check_unchanged);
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
  for (const auto& [shard, names] : read_weight_index(index)) {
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
