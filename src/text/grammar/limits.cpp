#include "text/grammar/limits.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>
#include <vector>

#include "core/error.h"

namespace sailfin {
namespace {

constexpr double kMostParts = 100'000;
/// Past this, XGrammar counts the repeats as they come.
constexpr double kMostCopies = 128;
constexpr std::size_t kNotFound = std::string_view::npos;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_in_name(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_' || byte == '-';
}

char pop(std::string_view& text) {
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

/// Skips to the end of a string or a regular expression, and past its last character.
void skip_through(char closer, std::string_view& text) {
  while (!text.empty()) {
    const char next = pop(text);
    if (next == closer) return;
    if (next == '\\' && !text.empty()) pop(text);
  }
}

/// The larger of the bounds in "2,5", "2..5" or "2".
double pop_count(std::string_view& text) {
  double largest = 0;
  double number = 0;
  while (!text.empty() &&
         (is_digit(text[0]) || std::string_view(",. ").find(text[0]) != kNotFound)) {
    const char next = pop(text);
    number = is_digit(next) ? 10 * number + (next - '0') : 0;
    largest = std::max(largest, number);
  }
  return largest;
}

/// A repeat makes copies of the repeats within it. This does not tell literals from syntax.
double parts_of_repeats(std::string_view text) {
  std::vector<double> groups = {0};
  double last_group = 0;
  while (!text.empty()) {
    const char next = pop(text);
    if (next == ' ') continue;
    const double inner = std::exchange(last_group, 0);
    if (next == '\\' && !text.empty()) {
      pop(text);
    } else if (next == '(') {
      groups.push_back(0);
    } else if (next == ')' && groups.size() > 1) {
      last_group = groups.back();
      groups.pop_back();
      groups.back() += last_group;
    } else if (next == '{' || next == '~') {
      const double copies = parts_of_repeat(pop_count(text));
      groups.back() += copies + std::max(copies - 1, 0.0) * inner;
      check_parts(groups.back());
    }
  }
  double total = 0;
  for (const double parts : groups) total += parts;
  return total;
}

/// For a rule with `stop` or `suffix`, XGrammar writes each terminal out wherever it is named.
class LarkTerminals {
 public:
  explicit LarkTerminals(std::string_view text) {
    Definition* current = &definitions_[""];
    while (!text.empty()) {
      const std::size_t size = text.size();
      const std::string_view name = pop_word(text);
      const std::string_view rest =
          text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
      if (name == "stop" || name == "suffix") writes_out_ = writes_out_ || rest.starts_with('=');
      const bool starts_rule = !is_terminal(name) && rest.starts_with('[');
      if (!name.empty() && (rest.starts_with(':') || starts_rule)) {
        current = &definitions_[name];
      } else if (is_terminal(name)) {
        current->names.push_back(name);
      }
      current->bytes += size - text.size();
    }
  }

  double parts() {
    double bytes = 0;
    for (auto& [name, definition] : definitions_) {
      if (writes_out_ && !is_terminal(name)) bytes += written_bytes(definition);
    }
    return bytes / kBytesPerPart;
  }

 private:
  struct Definition {
    double bytes = 0;
    /// Of the terminals that it uses, and has not yet added to its bytes.
    std::vector<std::string_view> names;
  };

  static bool is_terminal(std::string_view name) {
    const std::size_t first = name.find_first_not_of('_');
    return first != kNotFound && name[first] >= 'A' && name[first] <= 'Z';
  }

  /// Takes a name, which it returns, or else a literal, a comment or a character.
  static std::string_view pop_word(std::string_view& text) {
    const std::string_view name(text.begin(), std::ranges::find_if_not(text, is_in_name));
    text.remove_prefix(name.size());
    if (!name.empty()) return name;
    if (text.starts_with("//") || text.starts_with('#')) {
      text.remove_prefix(std::min(text.find('\n'), text.size()));
    } else if (const char first = pop(text); first == '"' || first == '/') {
      skip_through(first, text);
    }
    return {};
  }

  double written_bytes(Definition& definition) {
    for (const std::string_view name : std::exchange(definition.names, {})) {
      const auto used = definitions_.find(name);
      if (used != definitions_.end()) definition.bytes += written_bytes(used->second);
    }
    return definition.bytes;
  }

  std::map<std::string_view, Definition> definitions_;
  bool writes_out_ = false;
};

}  // namespace

void check_parts(double parts) {
  if (parts <= kMostParts) return;
  fail(
      "it spells out to more than {} parts; use fewer repeats, counts and properties, or lower "
      "bounds",
      kMostParts);
}

double parts_of_repeat(double count) { return std::clamp(count, 0.0, kMostCopies); }

double parts_of_text(std::string_view text) {
  return parts_of_repeats(text) + LarkTerminals(text).parts();
}

}  // namespace sailfin
