#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/config/model_text.h"
#include "engine/worker/kv_cache.h"
#include "models/model.h"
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
  int vocab_size() const { return model_->spec().vocab_size; }
  int window() const { return settings_.max_length; }

  /// Runs the model on at most window() valid tokens, which see nothing that came before them.
  void read(std::span<const TokenId> tokens);
  /// [count][vocab_size()], for the positions from `first` on. It holds until the next call.
  std::span<const float> logits(int first, int count);

 private:
  Buffer upload(std::span<const std::byte> bytes);

  // Each may use those above it, and so is destroyed before them.
  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  Settings settings_;
  std::optional<ModelText> text_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Workspace> workspace_;
  Context context_;
  std::optional<KvCache> cache_;
  /// 0, 1, 2 and so on: a window's positions, and its cache slots, pages and rows too.
  Buffer indices_;
  std::vector<float> logits_;
};

}  // namespace sailfin
