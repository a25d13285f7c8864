#include "server/reply/logprobs.h"

#include <fmt/core.h>
#include <utf8proc.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace sailfin {
namespace {

constexpr float kLowestLogprob = -9999;

bool is_whole_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &character);
    if (length < 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

/// A character that is split over tokens counts for the one that begins it.
std::size_t count_characters(std::string_view bytes) {
  constexpr unsigned kMarkBits = 0xC0;
  constexpr unsigned kContinuationMark = 0x80;
  return std::ranges::count_if(
      bytes, [](unsigned char byte) { return (byte & kMarkBits) != kContinuationMark; });
}

std::string id_label(const Logprob& entry) { return fmt::format("token_id:{}", entry.token); }

std::string label_of(const Logprob& entry, bool as_ids) {
  if (as_ids || entry.bytes.empty()) return id_label(entry);
  if (is_whole_utf8(entry.bytes)) return entry.bytes;
  std::string label = "bytes:";
  for (const unsigned char byte : entry.bytes) label += fmt::format("\\x{:02x}", byte);
  return label;
}

Json chat_entry(const Logprob& entry, bool as_ids) {
  const std::vector<unsigned char> bytes(entry.bytes.begin(), entry.bytes.end());
  return {{"token", label_of(entry, as_ids)}, {"logprob", finite_logprob(entry)}, {"bytes", bytes}};
}

/// The chosen token and the likeliest ones, by label.
Json completion_alternatives(const TokenLogprobs& position, bool as_ids) {
  Json alternatives = Json::object();
  alternatives[label_of(position.chosen, as_ids)] = finite_logprob(position.chosen);
  for (const Logprob& entry : position.top) {
    if (entry.token == position.chosen.token) continue;
    // Two tokens can have the same text: SentencePiece has both "A" and the byte <0x41>.
    const std::string label = label_of(entry, as_ids);
    alternatives[alternatives.contains(label) ? id_label(entry) : label] = finite_logprob(entry);
  }
  return alternatives;
}

}  // namespace

float finite_logprob(const Logprob& entry) {
  return entry.logprob > kLowestLogprob ? entry.logprob : kLowestLogprob;
}

Json chat_logprobs(std::span<const TokenLogprobs> positions, bool as_ids) {
  Json::array_t content;
  for (const TokenLogprobs& position : positions) {
    Json::array_t alternatives;
    for (const Logprob& entry : position.top) alternatives.push_back(chat_entry(entry, as_ids));
    content.push_back(chat_entry(position.chosen, as_ids));
    content.back()["top_logprobs"] = std::move(alternatives);
  }
  return {{"content", std::move(content)}};
}

Json prompt_logprobs(std::span<const TokenLogprobs> positions, std::size_t alternatives) {
  Json::array_t list = {nullptr};
  for (const TokenLogprobs& position : positions) {
    Json& tokens = list.emplace_back();
    const auto add = [&](const Logprob& entry, const Json& rank) {
      tokens[std::to_string(entry.token)] = {{"logprob", finite_logprob(entry)},
                                             {"rank", rank},
                                             {"decoded_token", label_of(entry, /*as_ids=*/false)}};
    };
    add(position.chosen, nullptr);
    for (std::size_t i = 0; i < alternatives; ++i) add(position.top.at(i), i + 1);
  }
  return list;
}

Json CompletionLogprobs::next(const Logprob* unscored, std::span<const TokenLogprobs> positions) {
  Json::array_t offsets;
  Json::array_t scores;
  Json::array_t labels;
  Json::array_t alternatives;
  const auto add = [&](const Logprob& entry, Json score, Json others) {
    offsets.emplace_back(text_offset_);
    text_offset_ += count_characters(entry.bytes);
    scores.push_back(std::move(score));
    labels.emplace_back(label_of(entry, as_ids_));
    alternatives.push_back(std::move(others));
  };
  if (unscored != nullptr) add(*unscored, nullptr, nullptr);
  for (const TokenLogprobs& position : positions) {
    add(position.chosen, finite_logprob(position.chosen),
        completion_alternatives(position, as_ids_));
  }
  return {{"text_offset", std::move(offsets)},
          {"token_logprobs", std::move(scores)},
          {"tokens", std::move(labels)},
          {"top_logprobs", std::move(alternatives)}};
}

}  // namespace sailfin
