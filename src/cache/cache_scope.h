#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sailfin {

/// What, beside their tokens, two requests must have in common to share pages.
struct CacheScope {
  /// Of a text that text() gave. The result points into it.
  static CacheScope parse(std::string_view text);
  /// It differs for any two scopes. Without an adapter it is the salt, for all but odd ones.
  std::string text() const;

  std::string_view salt;
  /// As in LoraAdapter. Zero means the base model.
  std::int64_t lora_id = 0;
  std::string_view lora_name;
};

}  // namespace sailfin
