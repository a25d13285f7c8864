#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sailfin/engine.h"

namespace sailfin {

/// server_tests links scripted_engine.cpp in place of the real Engine, so that a test can cause
/// faults and pick the moment of each Output. Constructing an Engine resets the script.
struct EngineScript {
  std::optional<std::string> failure;
  EngineInfo info{.vocab_size = 256, .max_model_len = 64, .has_tokenizer = true};
  EngineStats stats;
  bool writes_harmony = false;
  /// From the latest submit().
  std::vector<Request> requests;
  std::function<void(Output)> emit;
  /// From the latest tokenize() that had one.
  std::string tokenizing_salt;
  int live_submissions = 0;
};

EngineScript& engine_script();

}  // namespace sailfin
