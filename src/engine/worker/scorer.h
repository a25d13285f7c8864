#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/config/model_text.h"
#include "engine/worker/runner.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Gives whole rows of logits, which an Engine never brings to the host. It takes one window of
/// tokens at a time, each in a single step.
class Scorer {
 public:
  /// The most rows that logits() gives at once.
  static constexpr int kMostRows = 128;

  /// The longest window is `max_model_len`; if that is unset, 2,048 or the model's shorter context.
  /// Downloads the model if need be and loads it. Throws Error.
  explicit Scorer(EngineOptions options);

  const ModelText& text() const { return *text_; }
  int vocab_size() const { return vocab_size_; }
  int window() const { return settings_.max_length; }

  /// Runs the model on at most window() valid tokens, which see nothing that came before them.
  void read(std::span<const TokenId> tokens);
  /// [count][vocab_size()], for the positions from `first` on. It holds until the next call.
  std::span<const float> logits(int first, int count);

 private:
  std::unique_ptr<Device> device_;
  Settings settings_;
  int vocab_size_ = 0;
  std::optional<ModelText> text_;
  /// It uses the device, and so is destroyed before it.
  std::optional<Runner> runner_;
  std::vector<float> logits_;
};

}  // namespace sailfin
