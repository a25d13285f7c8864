#include "checkpoint/tensors/text_names.h"

#include <string_view>

namespace sailfin {
namespace {

constexpr std::string_view kBody = "model.";
constexpr std::string_view kOuter = "language_model.";
/// Takes the place of kBody.
constexpr std::string_view kInner = "model.language_model.";

}  // namespace

std::string without_text_prefix(const std::string& name) {
  if (name.starts_with(kOuter)) return name.substr(kOuter.size());
  if (name.starts_with(kInner)) return std::string(kBody) + name.substr(kInner.size());
  return name;
}

std::vector<std::string> with_text_prefixes(const std::string& name) {
  std::vector<std::string> names = {name, std::string(kOuter) + name};
  if (name.starts_with(kBody)) names.push_back(std::string(kInner) + name.substr(kBody.size()));
  return names;
}

bool mentions_text_prefix(const std::string& text) {
  return text.find(kOuter.substr(0, kOuter.size() - 1)) != std::string::npos;
}

}  // namespace sailfin
