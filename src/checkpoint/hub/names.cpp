#include "checkpoint/hub/names.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace sailfin::hub {
namespace {

constexpr std::size_t kLongestName = 96;
constexpr std::size_t kSha1Digits = 40;
constexpr std::size_t kSha256Digits = 64;

bool is_word_character(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

bool is_name_part(std::string_view part) {
  const auto is_allowed = [](char c) { return is_word_character(c) || c == '-' || c == '.'; };
  return !part.empty() && part.size() <= kLongestName && std::ranges::all_of(part, is_allowed) &&
         is_word_character(part.front()) && is_word_character(part.back()) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

bool is_repo_name(std::string_view text) {
  if (text.ends_with(".git")) return false;
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos) return is_name_part(text);
  return is_name_part(text.substr(0, slash)) && is_name_part(text.substr(slash + 1));
}

bool is_dataset_name(std::string_view text) {
  return text.starts_with(kDatasetPrefix) && std::ranges::count(text, '/') == 2;
}

bool is_inner_path(std::string_view text) {
  const auto is_control = [](unsigned char c) { return std::iscntrl(c) != 0; };
  if (text.empty() || std::ranges::any_of(text, is_control)) return false;
  const std::filesystem::path path(text);
  return path.is_relative() && std::none_of(path.begin(), path.end(), [](const auto& part) {
           return part.empty() || part == "." || part == "..";
         });
}

bool is_sha1(std::string_view text) { return text.size() == kSha1Digits && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == kSha256Digits && is_hex(text); }

}  // namespace sailfin::hub
