#include "server/reply/block_writer.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace sailfin {
namespace {

ReplyBlock::Kind block_kind_of(const ChatEvent& event) {
  if (event.kind == ChatEvent::Kind::kReasoning) return ReplyBlock::Kind::kReasoning;
  return event.kind == ChatEvent::Kind::kContent ? ReplyBlock::Kind::kText
                                                 : ReplyBlock::Kind::kCall;
}

/// Takes the tokens that wrote `text` from the front of `held`, and leaves those after them. The
/// tokens before the start of a block are dropped: they wrote a marker.
std::vector<TokenLogprobs> take_tokens_of(std::string_view text, bool begins_block,
                                          std::vector<TokenLogprobs>& held) {
  std::string bytes;
  for (const TokenLogprobs& position : held) bytes += position.chosen.bytes;
  const std::size_t start = bytes.rfind(text);
  // It began in a token that has been taken, or a special token within it was skipped.
  if (start == std::string::npos) return std::exchange(held, {});
  std::vector<TokenLogprobs> taken;
  auto next = held.begin();
  for (std::size_t end = 0; end < start + text.size(); ++next) {
    end += next->chosen.bytes.size();
    if (end > start || !begins_block) taken.push_back(std::move(*next));
  }
  held.erase(held.begin(), next);
  return taken;
}

}  // namespace

void BlockWriter::add(Output output, std::string& events) {
  totals_.tokens.insert(totals_.tokens.end(), output.tokens.begin(), output.tokens.end());
  totals_.cached_tokens = std::max(totals_.cached_tokens, output.cached_tokens);
  std::ranges::move(output.logprobs, std::back_inserter(held_logprobs_));
  if (is_stream() && !std::exchange(has_begun_, true)) events += begin_reply();

  const ChatEvents pieces = parser_.push(output.text, output.finish_reason != FinishReason::kNone);
  for (const ChatEvent& piece : pieces) add_piece(piece, events);
  if (!pieces.empty() && blocks_.back().kind != ReplyBlock::Kind::kText) held_logprobs_.clear();

  totals_.finish_reason = output.finish_reason;
  totals_.stop_string = std::move(output.stop_string);
  totals_.stop_token = output.stop_token;
  if (!is_stream() || !is_complete()) return;
  if (!blocks_.empty()) events += close_block();
  events += end_reply();
}

void BlockWriter::add_piece(const ChatEvent& event, std::string& events) {
  const ReplyBlock::Kind kind = block_kind_of(event);
  const bool begins_call = event.kind == ChatEvent::Kind::kCall;
  if (begins_call || blocks_.empty() || blocks_.back().kind != kind) {
    if (is_stream() && !blocks_.empty()) events += close_block();
    blocks_.push_back({.kind = kind, .name = begins_call ? event.text : ""});
    if (is_stream()) events += open_block();
  }
  if (begins_call) return;

  ReplyBlock& block = blocks_.back();
  const std::size_t earlier = block.logprobs.size();
  if (kind == ReplyBlock::Kind::kText) {
    std::ranges::move(take_tokens_of(event.text, block.text.empty(), held_logprobs_),
                      std::back_inserter(block.logprobs));
  }
  block.text += event.text;
  if (is_stream()) events += extend_block(event.text, std::span(block.logprobs).subspan(earlier));
}

}  // namespace sailfin
