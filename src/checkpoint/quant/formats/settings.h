#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/quant/name_pattern.h"
#include "checkpoint/quant/scheme.h"

// Several tools write the same formats, each with settings of its own. Every key is one that a
// format reads, one that is known to leave the meaning of the tensors alone, or an error.

namespace sailfin {

/// Refuses the keys that are neither `own`, as Config::refuse_other_keys lists them, nor harmless.
void check_keys(const Config& settings, std::string_view own);

/// The scheme of each module, or nothing for one that is not quantized. A name of the module or
/// of a parent comes first, and then the first pattern that matches.
class SchemeTable {
 public:
  explicit SchemeTable(std::optional<Scheme> fallback) : fallback_(fallback) {}

  void add_name(const std::string& module, const std::optional<Scheme>& scheme);
  void add_pattern(NamePattern matches, const std::optional<Scheme>& scheme);

  std::optional<Scheme> operator()(const std::string& module) const;
  bool names(const std::string& module) const { return by_name_.contains(module); }

 private:
  std::map<std::string, std::optional<Scheme>, std::less<>> by_name_;
  std::vector<std::pair<NamePattern, std::optional<Scheme>>> by_pattern_;
  std::optional<Scheme> fallback_;
};

/// Changes a scheme wherever the settings speak.
using SchemeEdit = std::function<Scheme(Scheme scheme, const Config& settings)>;

/// `base`, but for the modules that GPTQModel's `dynamic` or auto-round's `extra_config` treats
/// otherwise. `own` are the keys that `edit` reads.
SchemeTable read_module_settings(const Config& settings, const Scheme& base, std::string_view own,
                                 const SchemeEdit& edit);

}  // namespace sailfin
