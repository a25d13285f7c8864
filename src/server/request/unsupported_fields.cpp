#include "server/request/unsupported_fields.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>

#include "core/json_text.h"

// tests/e2e/test_api_peer_fields.py holds these lists against the others' request types.
namespace sailfin {
namespace {

struct Group {
  /// The values that ask for nothing, as a JSON array. Clients send them by default.
  std::string_view neutral;
  /// Each with a space after it.
  std::string_view names;
  /// Set if other bodies honour these.
  std::optional<BodyKind> only_in;
  /// The bodies that honour these, if most do not.
  std::array<std::optional<BodyKind>, 3> except_in;
};

constexpr auto kUnsupported = std::to_array<Group>({
    // Prompts, images and tools.
    {.neutral = "[]",
     .names = "chat_template ",
     .except_in = {BodyKind::kChat, BodyKind::kResponse, BodyKind::kTokens}},
    {"[]",
     "prompt_embeds input_embeds positional_embed_overrides bidir_prefix_len task "
     "decision_layout image_data video_data audio_data audio web_search_options moderation "},
    {R"([""])", "suffix "},
    {R"([["text"]])", "modalities "},
    {"[[]]", "functions "},
    {R"(["none", "auto"])", "function_call "},
    {"[]", "input_ids ", BodyKind::kChat},
    // Decoding.
    {"[]", "guided_whitespace_pattern custom_logit_processor max_thinking_tokens "},
    {"[-1]", "thinking_token_budget ", BodyKind::kCompletion},
    {"[[]]", "logits_processors stop_regex "},
    {"[{}]", "custom_params vllm_xargs "},
    {"[1]", "best_of beam_width "},
    {.neutral = "[false]",
     .names = "use_beam_search ",
     .except_in = {BodyKind::kChat, BodyKind::kCompletion}},
    {"[false]", "watermarking require_reasoning "},
    {R"([{}, {"enabled": false}])", "watermark "},
    {R"([{}, {"max_pattern_size": 0, "min_pattern_size": 0, "min_count": 0}])",
     "repetition_detection "},
    {R"(["medium"])", "verbosity "},
    // What a reply holds.
    {"[]",
     "token_ids_logprob token_ids_logprob_rows multi_item_delimiter_indices "
     "token_indices_to_pool "},
    {.neutral = "[[]]",
     .names = "logprob_token_ids ",
     .except_in = {BodyKind::kChat, BodyKind::kCompletion}},
    {.neutral = "[false]", .names = "return_token_strs ", .except_in = {BodyKind::kTokens}},
    {.neutral = "[false]", .names = "return_prompt_text ", .except_in = {BodyKind::kChat}},
    {"[false]",
     "return_token_offsets return_prompt_token_ids "
     "return_weight_versions return_hidden_states return_routed_experts return_indexer_topk "
     "return_entropy return_bytes return_meta_info return_cached_tokens_details "
     "return_spec_tokens_details return_input_ids_in_sglext return_output_ids_in_sglext "
     "return_sampling_mask return_flat_raw_sampling_mask return_flat_raw_top_logprobs "
     "return_flat_raw_output_top_logprobs include_internal_content "},
    // Adapters, sessions and other servers.
    {"[]",
     "lora_path lora_id session_params bootstrap_host bootstrap_port bootstrap_room "
     "bootstrap_pair_key decode_tp_size disagg_prefill_dp_rank encoder_handoff "},
    {.neutral = "[{}]",
     .names = "kv_transfer_params ",
     .except_in = {BodyKind::kChat, BodyKind::kCompletion}},
    {"[{}]", "ec_transfer_params "},
    {"[false]", "background "},
});

/// By the name of each of their fields.
const std::map<std::string_view, const Group*>& groups() {
  static const auto kGroups = [] {
    std::map<std::string_view, const Group*> by_name;
    for (const Group& group : kUnsupported) {
      for (std::string_view rest = group.names; !rest.empty();) {
        const std::string_view name = rest.substr(0, rest.find(' '));
        rest.remove_prefix(name.size() + 1);
        by_name[name] = &group;
      }
    }
    return by_name;
  }();
  return kGroups;
}

/// Unlike ours, this type ignores the order of keys.
nlohmann::json neutral_values(const Group& group) { return nlohmann::json::parse(group.neutral); }

}  // namespace

bool is_neutral(std::string_view name, const Json& value) {
  if (!groups().contains(name)) return false;
  const auto given = nlohmann::json::parse(to_text(value));
  return std::ranges::count(neutral_values(*groups().at(name)), given) > 0;
}

void refuse_unsupported_fields(const JsonField& fields, BodyKind kind) {
  for (const auto& [name, group] : groups()) {
    const Json* value = fields.find(name);
    if (value == nullptr || group->only_in.value_or(kind) != kind) continue;
    if (std::ranges::count(group->except_in, kind) > 0 || is_neutral(name, *value)) continue;
    const nlohmann::json neutral = neutral_values(*group);
    fields[name].refuse("is not supported yet: leave it out" +
                        (neutral.empty() ? "" : " or set it to " + neutral.front().dump()));
  }
  const JsonField options = fields["stream_options"];
  if (options.is_object() && kind != BodyKind::kNested) {
    refuse_unsupported_fields(options, BodyKind::kNested);
  }
}

}  // namespace sailfin
