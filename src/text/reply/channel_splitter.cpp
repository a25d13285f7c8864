#include "text/reply/channel_splitter.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/reply/scanning.h"

namespace sailfin {
namespace {

using namespace harmony;
using Header = ChannelSplitter::Header;
using Kind = ChannelSplitter::Piece::Kind;

/// Longer text is no header. It bounds the work for each byte.
constexpr std::size_t kMostHeaderBytes = 512;
constexpr std::string_view kTo = "to=";
constexpr std::array kClosers = {kEnd, kCall, kReturn};
constexpr std::array kOpeners = {kStart, kChannel};
constexpr auto kChannels = std::to_array<std::string_view>({"analysis", "commentary", "final"});
constexpr auto kTypes = std::to_array<std::string_view>({"json", "code"});

bool consume_any(std::string_view& text, const auto& words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return consume(text, word); });
}

bool may_become_any(std::string_view text, const auto& words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return may_become(text, word); });
}

std::string_view name_at(std::string_view text) {
  return text.substr(0, text.find_first_of(kAfterName));
}

/// The recipient may come before the channel, after it or in its place.
Header understand(std::string_view text) {
  // The model has made up a tool's result, which is no more than a thought.
  if (std::string_view role = text; consume(role, kStart) && role.starts_with(kFunctions)) {
    return {.is_analysis = true};
  }
  Header header;
  if (const std::size_t channel = text.rfind(kChannel); channel != std::string_view::npos) {
    const std::string_view name = without_leading_spaces(text.substr(channel + kChannel.size()));
    header.is_analysis = name.starts_with(kChannels[0]);
  }
  if (const std::size_t function = text.find(kFunctions); function != std::string_view::npos) {
    header.recipient = name_at(text.substr(function));
  } else if (const std::size_t to = text.rfind(kTo); to != std::string_view::npos) {
    header.recipient = name_at(text.substr(to + kTo.size()));
  }
  for (const std::string_view nobody : {kFunctions, {"assistant"}, {"user"}, {"all"}}) {
    if (header.recipient == nobody) header.recipient.clear();
  }
  return header;
}

/// Where <|message|> is missing: what is left after the words that a header may have.
std::string_view after_known_words(std::string_view text) {
  for (bool may_have_type = false;;) {
    text = without_leading_spaces(text);
    if (consume(text, kChannel)) {
      consume_any(text, kChannels);
    } else if (consume(text, kTo) || text.starts_with(kFunctions)) {
      text.remove_prefix(name_at(text).size());
      may_have_type = true;
    } else if (consume(text, kConstrain)) {
      may_have_type = true;
    } else if (!consume(text, kAssistant) && !consume(text, kStart) &&
               !consume_any(text, kClosers) && !(may_have_type && consume_any(text, kTypes))) {
      return text;
    }
  }
}

bool is_cut_off_word(std::string_view text) {
  constexpr std::array kOthers = {kConstrain, kMessage, kTo, kAssistant.substr(kStart.size())};
  return may_become_any(text, kOthers) || may_become_any(text, kOpeners) ||
         may_become_any(text, kClosers) || may_become_any(text, kChannels) ||
         may_become_any(text, kTypes);
}

/// Whether a body ends here. If so, it removes the marker that closes it, if there is one.
Match take_end_of_body(std::string_view& text, bool is_reasoning, bool is_last) {
  std::string_view rest = text;
  const bool is_closed = consume_any(rest, kClosers);
  if (!is_closed && !is_last && may_become_any(rest, kClosers)) return Match::kSoFar;
  // An answer may quote a marker, so there it takes two.
  if (!is_closed && !is_reasoning) return Match::kNo;
  std::string_view next = rest;
  if ((is_closed && (is_reasoning || (is_last && rest.empty()))) || consume_any(next, kOpeners)) {
    text = rest;
    return Match::kYes;
  }
  return !is_last && may_become_any(rest, kOpeners) ? Match::kSoFar : Match::kNo;
}

}  // namespace

ChannelSplitter::ChannelSplitter(const Options& options) : answer_is_last_(options.answer_is_last) {
  if (options.is_in_answer) header_ = Header();
}

std::vector<ChannelSplitter::Piece> ChannelSplitter::push(std::string_view text, bool is_last) {
  std::vector<Piece> pieces;
  pending_ += text;
  std::string_view rest = pending_;
  for (bool can_go_on = true; can_go_on && !rest.empty();) {
    can_go_on = header_ ? read_body(rest, is_last, pieces) : read_header(rest, is_last, pieces);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return pieces;
}

bool ChannelSplitter::read_header(std::string_view& text, bool is_last,
                                  std::vector<Piece>& pieces) {
  constexpr auto kBeginnings = std::to_array<std::string_view>({"<|", kTo});
  std::size_t size = std::min(text.size(), kMostHeaderBytes);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  const bool is_whole = is_last || text.size() > kMostHeaderBytes;
  // Arguments and a JSON answer begin with a brace.
  const std::size_t brace = text.substr(0, size).find('{');
  const std::string_view window = text.substr(0, std::min(size, brace));
  const bool may_grow = !is_whole && brace == std::string_view::npos;

  Header header;
  if (std::string_view solid = without_leading_spaces(window); !consume_any(solid, kBeginnings)) {
    if (may_grow && may_become_any(solid, kBeginnings)) return false;
    size = 0;
  } else if (const std::size_t mark = window.find(kMessage); mark != std::string_view::npos) {
    size = mark + kMessage.size();
    header = understand(window.substr(0, mark));
  } else if (may_grow) {
    return false;
  } else {
    const std::string_view rest = after_known_words(window);
    const bool is_cut_off = window.size() == text.size() && is_cut_off_word(rest);
    size = window.size() - (is_cut_off ? 0 : rest.size());
    if (!is_cut_off) header = understand(window.substr(0, size));
  }
  pieces.push_back({Kind::kHeader, std::string(text.substr(0, size)), header});
  text.remove_prefix(size);
  header_ = std::move(header);
  return true;
}

bool ChannelSplitter::read_body(std::string_view& text, bool is_last, std::vector<Piece>& pieces) {
  const bool is_call = !header_->recipient.empty();
  const bool may_end = is_call || header_->is_analysis || !answer_is_last_;
  std::string_view after;
  Match end = Match::kNo;
  std::size_t size = 0;
  for (; size < text.size(); ++size) {
    const char byte = text[size];
    if (byte == '<' && may_end && !is_in_string_) {
      after = text.substr(size);
      end = take_end_of_body(after, header_->is_reasoning(), is_last);
      if (end != Match::kNo) break;
    }
    if (!is_call || std::exchange(is_escaped_, false)) continue;
    is_escaped_ = is_in_string_ && byte == '\\';
    is_in_string_ = is_in_string_ != (byte == '"');
  }
  if (size > 0) pieces.push_back({Kind::kBody, std::string(text.substr(0, size))});
  text.remove_prefix(size);
  if (end != Match::kYes) return false;
  pieces.push_back({Kind::kEnd, std::string(text.substr(0, text.size() - after.size()))});
  text = after;
  header_.reset();
  return true;
}

}  // namespace sailfin
