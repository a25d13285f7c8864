#pragma once

#include <vector>

#include "chat/syntax/format.h"

/// A format is a file in this folder, and a line in the lists here.
namespace sailfin {

const CallFormat& deepseek_v3_calls();
const CallFormat& deepseek_v31_calls();
const CallFormat& gemma3_calls();
const CallFormat& gemma4_calls();
const CallFormat& harmony_calls();
const CallFormat& hermes_calls();
const CallFormat& kimi_k2_calls();
const CallFormat& llama3_calls();
const CallFormat& minimax_m2_calls();
const CallFormat& minimax_m3_calls();
const CallFormat& mistral_calls();
const CallFormat& pythonic_calls();
const CallFormat& qwen_xml_calls();

const ReasoningFormat& gemma4_reasoning();
const ReasoningFormat& harmony_reasoning();
const ReasoningFormat& inline_think_reasoning();
const ReasoningFormat& minimax_m3_reasoning();
const ReasoningFormat& think_reasoning();

// A model has the first that fits it.
inline std::vector<const CallFormat*> call_formats() {
  return {&harmony_calls(),  &gemma4_calls(),       &minimax_m3_calls(),  &minimax_m2_calls(),
          &kimi_k2_calls(),  &deepseek_v31_calls(), &deepseek_v3_calls(), &mistral_calls(),
          &qwen_xml_calls(), &hermes_calls(),       &llama3_calls(),      &pythonic_calls(),
          &gemma3_calls()};
}

inline std::vector<const ReasoningFormat*> reasoning_formats() {
  return {&harmony_reasoning(), &gemma4_reasoning(), &minimax_m3_reasoning(), &think_reasoning(),
          &inline_think_reasoning()};
}

}  // namespace sailfin
