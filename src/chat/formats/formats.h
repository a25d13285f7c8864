#pragma once

#include <vector>

#include "chat/syntax/format.h"

/// A format is a file in this folder, and a line in the lists here.
namespace sailfin {

const CallFormat& hermes_calls();
const CallFormat& llama3_calls();
const CallFormat& minimax_m3_calls();
const CallFormat& mistral_calls();
const CallFormat& qwen_xml_calls();

const ReasoningFormat& minimax_m3_reasoning();
const ReasoningFormat& think_reasoning();

// A model has the first that fits it.
inline std::vector<const CallFormat*> call_formats() {
  return {&minimax_m3_calls(), &mistral_calls(), &qwen_xml_calls(), &hermes_calls(),
          &llama3_calls()};
}

inline std::vector<const ReasoningFormat*> reasoning_formats() {
  return {&minimax_m3_reasoning(), &think_reasoning()};
}

}  // namespace sailfin
