#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <optional>

#include "core/error.h"
#include "text/tokenizer/growth.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

// One match may step back over a whole run of spaces a few times, so its limit grows with the text.
constexpr std::size_t kBaseMatchSteps = 10'000'000;
constexpr std::size_t kMatchStepsPerByte = 16;
// The interpreter keeps a frame for each turn of a repeated group. Its own limit is 20 GB.
constexpr std::uint32_t kMostHeapKibibytes = 1 << 20;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string describe_error(int code) {
  constexpr std::size_t kMaxMessageBytes = 256;
  std::array<PCRE2_UCHAR, kMaxMessageBytes> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

struct Match {
  std::size_t begin;
  std::size_t end;
};

/// The scratch space for searching one text.
class Search {
 public:
  Search(const pcre2_code* code, std::string_view text, std::uint32_t groups = 0)
      : code_(code),
        text_(text),
        data_(own(pcre2_match_data_create(1 + groups, nullptr), pcre2_match_data_free)) {
    const std::size_t steps = kBaseMatchSteps + kMatchStepsPerByte * text.size();
    pcre2_set_match_limit(context_.get(),
                          std::min<std::size_t>(steps, std::numeric_limits<std::uint32_t>::max()));
    pcre2_set_heap_limit(context_.get(), kMostHeapKibibytes);
  }

  std::optional<Match> find(std::size_t from) {
    int status = run(from, 0);
    // A long repeat of a group outgrows the JIT's stack; the interpreter keeps its own on the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = run(from, PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) {
      reject("prompt", "the tokenizer's regex cannot split this text: {}", describe_error(status));
    }
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return Match{offsets[0], offsets[1]};
  }

  /// In the latest match.
  bool has_group(std::size_t group) const {
    return pcre2_get_ovector_pointer(data_.get())[2 * (1 + group)] != PCRE2_UNSET;
  }

 private:
  int run(std::size_t from, std::uint32_t options) {
    // PCRE2's own check of the encoding would read the rest of the text again for every match.
    return pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), from,
                       options | PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
  }

  const pcre2_code* code_;
  std::string_view text_;
  Owned<pcre2_match_data> data_;
  Owned<pcre2_match_context> context_ =
      own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

}  // namespace

struct Pattern::Code {
  Owned<pcre2_code> compiled;
  std::string source;
  bool is_literal = false;
};

Pattern::Pattern(std::string_view source, std::uint32_t options) {
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options | PCRE2_UTF, &error, &error_offset, nullptr);
  if (code == nullptr) fail("{}", describe_error(error));
  code_ = std::make_shared<const Code>(
      Code{own(code, pcre2_code_free), std::string(source), (options & PCRE2_LITERAL) != 0});
  // Where the system forbids a JIT, this fails and matching falls back to the interpreter.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

Pattern Pattern::literal(std::string_view text) { return {text, PCRE2_LITERAL}; }

Pattern Pattern::regex(std::string_view expression) {
  return {expression, PCRE2_UCP | PCRE2_MULTILINE};
}

std::vector<Pattern::Segment> Pattern::segments(std::string_view text) const {
  std::vector<Segment> result;
  if (text.empty()) return result;
  Search search(code_->compiled.get(), text);
  std::size_t covered = 0;
  std::size_t from = 0;
  while (const std::optional<Match> match = search.find(from)) {
    const auto [begin, end] = *match;
    // As in Oniguruma, an empty match does not count right after another match.
    if (result.empty() || end > covered) {
      if (begin > covered) result.push_back({text.substr(covered, begin - covered), false});
      result.push_back({text.substr(begin, end - begin), true});
      covered = end;
    }
    if (end == text.size()) break;
    from = begin < end ? end : end + first_character(text.substr(end)).size;
  }
  if (covered < text.size()) result.push_back({text.substr(covered), false});
  return result;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  for (const Segment& segment : segments(text)) {
    result += segment.is_match ? replacement : segment.text;
    check_growth(text.size(), result.size());
  }
  return result;
}

std::vector<std::size_t> Pattern::matching_groups(std::string_view text) const {
  std::uint32_t count = 0;
  pcre2_pattern_info(code_->compiled.get(), PCRE2_INFO_CAPTURECOUNT, &count);
  Search search(code_->compiled.get(), text, count);
  std::vector<std::size_t> groups;
  if (!search.find(0)) return groups;
  for (std::size_t group = 0; group < count; ++group) {
    if (search.has_group(group)) groups.push_back(group);
  }
  return groups;
}

const std::string& Pattern::source() const { return code_->source; }

bool Pattern::is_literal() const { return code_->is_literal; }

}  // namespace sailfin::tokenizing
