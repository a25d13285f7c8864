#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config/generation_config.h"
#include "engine/config/model_text.h"
#include "engine/dp_router.h"
#include "engine/images/image_reader.h"
#include "engine/lora/lora_registry.h"
#include "engine/output/output_thread.h"
#include "engine/request/inbox.h"
#include "engine/step_loop.h"
#include "sailfin/engine.h"
#include "text/grammar/grammar.h"

namespace sailfin {

/// An Engine once it has a folder and devices: validation, router, inbox, step loops, output
/// thread.
class EngineCore {
 public:
  /// Takes options that have been checked. Throws Error.
  EngineCore(const EngineOptions& options, HostResources resources);

  // As in Engine.
  std::unique_ptr<Submission> submit(std::vector<Request> requests, OutputCallback on_output,
                                     const std::stop_token& stop = {},
                                     const Assignment& assignment = {});
  std::vector<Image> read_images(std::span<const ImageSource> sources, std::string_view cache_salt);
  void reset_prefix_cache();
  CacheAccess& cache_access() { return *cache_access_; }
  LoraRegistry& loras() { return loras_; }
  const EngineInfo& info() const { return info_; }
  EngineStats stats() const;
  std::optional<std::string> failure() const { return inbox_->closing_reason(); }

  const ModelText& text() const { return *text_; }
  /// Null if the model is served without images.
  const VisionSpec* vision() const { return model_.config.vision.get(); }

 private:
  void describe(const std::string& device);
  void add_tokenizer_eos();
  /// Null if it has none. Throws RequestError.
  std::shared_ptr<const PromptImages> place_images(const Request& request) const;
  /// Throws RequestError if a step or the KV cache has no room for a whole tile of it.
  void check_whole_tiles(const AcceptedRequest& request) const;
  std::uint64_t next_seed();
  bool routes_by_content() const;
  /// Throws RequestError unless a router may choose it for this prompt.
  void check_dp_rank(int dp_rank, std::span<const TokenId> prompt);
  /// Counts the choices for `dp_rank`, or else for the one that it chooses, and gives that.
  int route(std::span<const TokenId> prompt, int choices, std::string_view scope,
            std::optional<int> dp_rank);
  /// As in CacheAccess.
  std::string describe_pages() const;

  // Each may use those above it, and so is destroyed before them.
  ModelSource model_;
  GenerationConfig defaults_;
  Settings settings_;
  LoraRegistry loras_;
  std::shared_ptr<Inbox> inbox_;
  std::optional<Executor> executor_;
  std::optional<ModelText> text_;
  std::optional<ImageReader> images_;
  std::unique_ptr<GrammarCompiler> grammars_;
  EngineInfo info_;
  std::atomic<std::uint64_t> seeds_given_ = 0;
  mutable std::mutex router_mutex_;
  std::optional<DpRouter> router_;
  std::optional<CacheAccess> cache_access_;
  std::optional<OutputThread> outputs_;
  MaskPool mask_pool_;
  /// One for each replica.
  std::deque<StepLoop> loops_;
};

}  // namespace sailfin
