#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/model_loading.h"
#include "models/lora/packed_lora.h"

namespace sailfin {

/// An engine's LoRA adapters, on the host. It keeps those that were used last packed, and reads the
/// others again. Any thread may use it.
class LoraRegistry {
 public:
  using Handle = std::shared_ptr<const LoraAdapter>;

  /// Loads those of the options. Throws Error.
  LoraRegistry(const ModelSource& model, const Settings& settings, const Planner& planner);

  // As in Engine.
  Handle load(const std::string& name, const std::string& path, bool replaces);
  bool unload(std::string_view name);
  Handle find(std::string_view name) const;
  std::vector<Handle> list() const;

  /// Throws RequestError if the adapter is another engine's, or its files are needed and no longer
  /// the same.
  std::shared_ptr<const PackedLora> packed_of(const LoraAdapter& adapter);

 private:
  struct Entry;

  /// Sets the entry's digest, or checks it if it has one.
  std::shared_ptr<const PackedLora> read(const std::filesystem::path& folder,
                                         std::optional<std::uint64_t>& digest) const;
  // These need the lock.
  void check_is_free(const std::string& name) const;
  /// As the latest that was used.
  void keep(std::shared_ptr<const PackedLora> packed);
  bool forget(std::string_view name);

  LoraLimits limits_;
  DType type_;
  /// One for each TP rank.
  std::vector<LoraLayout> layouts_;
  std::size_t most_kept_;
  std::size_t most_kept_bytes_;

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Entry>, std::less<>> by_name_;
  /// The latest first.
  std::list<std::shared_ptr<const PackedLora>> kept_;
  std::size_t kept_bytes_ = 0;
  std::int64_t loads_ = 0;
};

}  // namespace sailfin
