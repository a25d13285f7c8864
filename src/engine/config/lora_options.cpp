#include "engine/config/lora_options.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iterator>

#include "core/error.h"
#include "core/json_field.h"

namespace sailfin {
namespace {

constexpr int kMostRank = 512;
constexpr int kMostSlots = 1024;
/// By default there is room for so many slices, however they are divided.
constexpr int kDefaultSlices = 8;

LoraModuleOption read_object(const JsonField& entry) {
  // A model's card shows the served model as the parent, whatever the entry says.
  if (const auto key = entry.unknown_key({"name path base_model_name"})) {
    entry[*key].refuse("is not supported; give a name and a path");
  }
  return {entry["name"].text(), entry["path"].text()};
}

LoraModuleOption read_entry(const std::string& text) {
  constexpr const char* kFlag = "--lora-modules";
  if (text.starts_with('{')) return read_object(JsonField::of_file(parse_json(text, kFlag), kFlag));
  const std::size_t sign = text.find('=');
  if (sign == std::string::npos) {
    fail("{} has '{}'; write NAME=PATH, or a JSON object with a name and a path", kFlag, text);
  }
  return {text.substr(0, sign), text.substr(sign + 1)};
}

}  // namespace

LoraLimits lora_limits_of(const EngineOptions& options) {
  if (!options.enable_lora && options.lora_modules.empty()) return {};
  LoraLimits limits = {.rank = options.max_lora_rank};
  if (limits.rank < 1 || limits.rank > kMostRank) {
    fail("--max-lora-rank must be from 1 to {}, not {}", kMostRank, limits.rank);
  }
  const int usual = std::max(kDefaultSlices / limits.slices(), 1);
  limits.slots = options.max_loras.value_or(std::min(usual, options.max_cpu_loras.value_or(usual)));
  if (limits.slots < 1 || limits.slots > kMostSlots) {
    fail("--max-loras must be from 1 to {}, not {}", kMostSlots, limits.slots);
  }
  if (options.max_cpu_loras.value_or(limits.slots) < limits.slots) {
    fail("--max-cpu-loras is {}, but must be at least --max-loras, which is {}",
         *options.max_cpu_loras, limits.slots);
  }
  return limits;
}

std::vector<LoraModuleOption> read_lora_modules(const EngineOptions& options) {
  std::vector<LoraModuleOption> modules;
  std::ranges::transform(options.lora_modules, std::back_inserter(modules), read_entry);
  for (const LoraModuleOption& module : modules) {
    if (std::ranges::count(modules, module.name, &LoraModuleOption::name) > 1) {
      fail("--lora-modules names '{}' twice; give each adapter its own name", module.name);
    }
  }
  return modules;
}

}  // namespace sailfin
