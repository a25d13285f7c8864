#include "engine/lora/lora_registry.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/host.h"
#include "checkpoint/hub/model_folder.h"
#include "checkpoint/lora/peft_adapter.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/config/lora_options.h"

namespace sailfin {
namespace {

constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();
/// Without --max-cpu-loras, packed adapters take at most this part of the host's memory.
constexpr std::size_t kHostParts = 10;
constexpr std::size_t kMostNameBytes = 256;

/// Gateways read names from a list that commas divide.
void check_name(const std::string& name) {
  const auto is_odd = [](unsigned char letter) { return letter < ' ' || letter == ','; };
  if (name.empty() || name.size() > kMostNameBytes || std::ranges::any_of(name, is_odd)) {
    reject("lora_name",
           "an adapter's name must have from 1 to {} bytes, and no comma or control character",
           kMostNameBytes);
  }
}

}  // namespace

struct LoraRegistry::Entry : LoraAdapter {
  const LoraRegistry* owner = nullptr;
  std::filesystem::path folder;
  /// Held while its files are read again, so that many requests read them once.
  mutable std::mutex reading;
  /// Guarded by the registry. Requests own it too.
  mutable std::weak_ptr<const PackedLora> packed;
};

LoraRegistry::LoraRegistry(const ModelSource& model, const Settings& settings,
                           const Planner& planner)
    : limits_(settings.lora),
      type_(planner.activation_type(settings.type)),
      most_kept_(model.options.max_cpu_loras ? *model.options.max_cpu_loras : kUnlimited),
      most_kept_bytes_(model.options.max_cpu_loras ? kUnlimited
                                                   : cpu::host_memory().total / kHostParts) {
  if (limits_.slots == 0) return;
  const std::unique_ptr<TensorSource> tensors = model.open_weights();
  // What a rank has of a projection depends only on its place in its TP group.
  for (int rank = 0; rank < settings.layout.tp_size; ++rank) {
    const ModelOptions options =
        model_options(planner, settings, settings.layout.partition_of(rank));
    layouts_.emplace_back(lora_layout(model.config, *tensors, options)).read_orders(*tensors);
  }
  for (const auto& [name, path] : read_lora_modules(model.options)) load(name, path, false);
}

LoraRegistry::Handle LoraRegistry::load(const std::string& name, const std::string& path,
                                        bool replaces) {
  if (limits_.slots == 0) reject("lora_name", "LoRA adapters need --enable-lora");
  check_name(name);
  if (!replaces) {
    const std::lock_guard lock(mutex_);
    check_is_free(name);
  }
  const auto entry = std::make_shared<Entry>();
  std::optional<std::uint64_t> digest;
  std::shared_ptr<const PackedLora> packed;
  try {
    entry->folder =
        std::filesystem::absolute(find_model_folder({.model = path, .is_adapter = true}));
    packed = read(entry->folder, digest);
  } catch (const Error& error) {
    reject("lora_path", "cannot load the adapter '{}': {}", name, error.what());
  }
  entry->name = name;
  entry->path = path;
  entry->digest = digest.value_or(0);
  entry->owner = this;
  entry->packed = packed;

  const std::lock_guard lock(mutex_);
  if (!replaces) check_is_free(name);
  forget(name);
  entry->id = ++loads_;
  by_name_.emplace(name, entry);
  keep(std::move(packed));
  log_info("Loaded the adapter '{}' from {}", name, path);
  return entry;
}

bool LoraRegistry::unload(std::string_view name) {
  const std::lock_guard lock(mutex_);
  return forget(name);
}

LoraRegistry::Handle LoraRegistry::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

std::vector<LoraRegistry::Handle> LoraRegistry::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<Handle> all;
  all.reserve(by_name_.size());
  for (const auto& [name, entry] : by_name_) all.push_back(entry);
  return all;
}

std::shared_ptr<const PackedLora> LoraRegistry::packed_of(const LoraAdapter& adapter) {
  const auto* entry = dynamic_cast<const Entry*>(&adapter);
  if (entry == nullptr || entry->owner != this) {
    reject("model", "the adapter '{}' is not this engine's; get it from load_lora", adapter.name);
  }
  const std::lock_guard reading(entry->reading);
  std::unique_lock lock(mutex_);
  std::shared_ptr<const PackedLora> packed = entry->packed.lock();
  if (!packed) {
    lock.unlock();
    try {
      std::optional digest = entry->digest;
      packed = read(entry->folder, digest);
    } catch (const Error& error) {
      reject("model",
             "the adapter '{}' was dropped from the host's memory, and cannot be read "
             "again: {}",
             entry->name, error.what());
    }
    lock.lock();
    entry->packed = packed;
  }
  keep(packed);
  return packed;
}

std::shared_ptr<const PackedLora> LoraRegistry::read(const std::filesystem::path& folder,
                                                     std::optional<std::uint64_t>& digest) const {
  const PeftAdapter adapter(folder);
  const std::uint64_t own = adapter.digest();
  if (digest.value_or(own) != own) fail("its files have changed; load it anew");
  digest = own;
  auto packed =
      std::make_shared<const PackedLora>(pack_lora(adapter, layouts_, type_, limits_.rank));
  adapter.check_unchanged();
  return packed;
}

void LoraRegistry::check_is_free(const std::string& name) const {
  if (!by_name_.contains(name)) return;
  reject("lora_name", "the adapter '{}' is already loaded; unload it, or set load_inplace", name);
}

void LoraRegistry::keep(std::shared_ptr<const PackedLora> packed) {
  if (const auto place = std::ranges::find(kept_, packed); place != kept_.end()) {
    return kept_.splice(kept_.begin(), kept_, place);
  }
  kept_bytes_ += packed->bytes();
  kept_.push_front(std::move(packed));
  while (std::ssize(kept_) > limits_.slots &&
         (kept_.size() > most_kept_ || kept_bytes_ > most_kept_bytes_)) {
    kept_bytes_ -= kept_.back()->bytes();
    kept_.pop_back();
  }
}

bool LoraRegistry::forget(std::string_view name) {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return false;
  if (const auto packed = found->second->packed.lock(); packed && kept_.remove(packed) > 0) {
    kept_bytes_ -= packed->bytes();
  }
  by_name_.erase(found);
  return true;
}

}  // namespace sailfin
