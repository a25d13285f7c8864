#include "server/unsupported_fields.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "server/json_text.h"

namespace sailfin {
namespace {

struct UnsupportedField {
  std::string_view name;
  /// The values, as compact JSON, that ask for nothing. Clients send them by default.
  std::array<std::string_view, 2> neutral;
};

constexpr auto kUnsupportedFields = std::to_array<UnsupportedField>({
    {"functions", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"guided_whitespace_pattern"},
    {"logits_processors", {"[]"}},
    {"stop_regex", {"[]"}},
    {"logprob_token_ids", {"[]"}},
    {"return_token_strs", {"false"}},
    {"prompt_embeds"},
    {"suffix", {R"("")"}},
    {"best_of", {"1"}},
    {"use_beam_search", {"false"}},
    {"chat_template"},
    {"modalities", {R"(["text"])"}},
    {"lora_path"},
    // Those of /generate.
    {"input_embeds"},
    {"image_data"},
    {"video_data"},
    {"audio_data"},
    {"token_ids_logprob"},
    {"custom_logit_processor"},
    {"session_params"},
    {"max_thinking_tokens"},
    {"return_hidden_states", {"false"}},
    {"return_routed_experts", {"false"}},
});

}  // namespace

void refuse_unsupported_fields(const Fields& fields) {
  for (const auto& [name, neutral] : kUnsupportedFields) {
    const Json* value = fields.find(name);
    if (value == nullptr || std::ranges::count(neutral, to_text(*value)) > 0) continue;
    reject(std::string(name), "{} is not supported yet: leave it out{}{}", name,
           neutral[0].empty() ? "" : " or set it to ", neutral[0]);
  }
}

}  // namespace sailfin
