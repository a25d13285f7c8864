#include "chat/formats/formats.h"

namespace sailfin {

const ReasoningFormat& think_reasoning() {
  static const ReasoningFormat kFormat = {
      .names = {"qwen3", "deepseek_r1"}, .open = "<think>", .close = "</think>"};
  return kFormat;
}

}  // namespace sailfin
