#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/openai/responses/response_request.h"
#include "server/reply/block_writer.h"

namespace sailfin {

/// As openai_error_body, but with the code by which clients know a prompt that is too long.
std::string response_error_body(const ApiError& error);

inline constexpr Protocol kResponsesProtocol = {.error_body = response_error_body,
                                                .names_events = true};

/// Writes a reply of the Responses API, with an output item for each block.
class ResponseWriter final : public BlockWriter {
 public:
  /// `engine` must outlive it.
  ResponseWriter(ResponseOptions options, const Engine& engine);

 private:
  /// What a block's output item has beyond the block.
  struct Item {
    /// Among the blocks.
    std::size_t block = 0;
    std::string id;
    // Of a call.
    std::string call_id;
    ToolOrigin tool;
  };

  std::string begin_reply() override;
  std::string open_block() override;
  std::string extend_block(std::string_view text, std::span<const TokenLogprobs> logprobs) override;
  std::string close_block() override;
  std::string end_reply() override;
  std::string whole_reply() override;
  std::string failure_events(const ApiError& error) override;

  bool is_shown(const ReplyBlock& block) const;
  void add_item(std::size_t block);
  Json item_json(const Item& item, std::string_view status) const;
  std::string_view status_of(const Item& item) const;
  std::string_view final_status() const;
  Json usage() const;
  std::string response_text(std::string_view status, const Json& error) const;

  // Each takes the next sequence number. `name` is what follows "response." in the event's type.
  std::string response_event(std::string_view name, const std::string& response);
  /// About the last item.
  std::string item_event(std::string_view name, const Json& members);

  ResponseOptions options_;
  const Engine& engine_;
  std::string id_;
  std::int64_t created_at_;
  std::vector<Item> items_;
  std::int64_t event_count_ = 0;
};

}  // namespace sailfin
