#include "chat/formats/formats.h"

namespace sailfin {

const ReasoningFormat& think_reasoning() {
  static const ReasoningFormat kFormat = {
      .names = {"qwen3", "deepseek_r1", "deepseek_v3", "kimi_k2", "minimax", "minimax_m2"},
      .open = "<think>",
      .close = "</think>"};
  return kFormat;
}

const ReasoningFormat& inline_think_reasoning() {
  static const ReasoningFormat kFormat = {
      .names = {"minimax_append_think", "minimax_m2_append_think"},
      .open = think_reasoning().open,
      .close = think_reasoning().close,
      .stays_in_content = true};
  return kFormat;
}

}  // namespace sailfin
