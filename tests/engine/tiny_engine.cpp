#include "engine/tiny_engine.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

namespace sailfin {
namespace {

constexpr std::chrono::seconds kPatience(60);

constexpr const char* kConfig = R"({{
  "architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2",
  "vocab_size": {}, "max_position_embeddings": {}, "eos_token_id": {},
  "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2,
  "num_hidden_layers": 2, "use_sliding_window": true, "sliding_window": 20, "max_window_layers": 1
}})";

void write_tokenizer(const std::filesystem::path& file) {
  std::string vocabulary;
  for (char letter = kTinyFirstLetter; letter <= 'z'; ++letter) {
    vocabulary += fmt::format(R"({}"\u{:04x}": {})", vocabulary.empty() ? "" : ",", int{letter},
                              letter - kTinyFirstLetter);
  }
  std::ofstream(file) << R"({"decoder": {"type": "Fuse"}, "added_tokens": [],)"
                      << R"("model": {"type": "BPE", "merges": [], "vocab": {)" << vocabulary
                      << "}}}";
}

template <typename T>
void append(const std::vector<T>& source, std::vector<T>& target) {
  target.insert(target.end(), source.begin(), source.end());
}

void join(const Output& output, Output& whole) {
  EXPECT_EQ(whole.finish_reason, FinishReason::kNone);
  EXPECT_LE(output.tokens.size(), 1 + kMostDrafts);
  EXPECT_TRUE(whole.tokens.empty() || output.prompt_logprobs.empty());
  append(output.tokens, whole.tokens);
  append(output.logprobs, whole.logprobs);
  append(output.prompt_logprobs, whole.prompt_logprobs);
  whole.text += output.text;
  whole.cached_tokens = output.cached_tokens;
  whole.finish_reason = output.finish_reason;
  whole.stop_token = output.stop_token;
  whole.error = output.error;
  whole.error_field = output.error_field;
}

}  // namespace

std::filesystem::path tiny_folder() {
  return std::filesystem::path(testing::TempDir()) / fmt::format("sailfin-tiny-{}", getpid());
}

std::unique_ptr<EngineCore> start_tiny_model(EngineOptions options, std::unique_ptr<Device> device,
                                             bool has_tokenizer) {
  const std::filesystem::path folder = tiny_folder();
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "config.json")
      << fmt::format(kConfig, kTinyVocabulary, kTinyContext, kTinyEos);
  if (has_tokenizer) write_tokenizer(folder / "tokenizer.json");
  options.load_format = "dummy";
  if (options.speculative_config.empty()) options.speculative_config = "none";
  options.num_gpu_blocks_override = options.num_gpu_blocks_override.value_or(256);
  HostResources resources = {.folder = folder};
  resources.devices.push_back({std::move(device)});
  auto core = std::make_unique<EngineCore>(options, std::move(resources));
  std::filesystem::remove_all(folder);
  return core;
}

Replies::Replies(EngineCore& core, const std::vector<Request>& requests) {
  for (const Request& request : requests) shared_->unfinished += request.sampling.n;
  submission_ = core.submit(requests, [shared = shared_](const Output& output) {
    const std::lock_guard lock(shared->mutex);
    join(output, shared->joined[{output.request, output.choice}]);
    ++shared->run_lengths[static_cast<int>(output.tokens.size())];
    if (output.finish_reason != FinishReason::kNone) --shared->unfinished;
    if (shared->unfinished == 0) shared->changed.notify_all();
  });
}

Replies::Joined Replies::wait() {
  std::unique_lock lock(shared_->mutex);
  EXPECT_TRUE(shared_->changed.wait_for(lock, kPatience, [&] { return shared_->unfinished == 0; }));
  return shared_->joined;
}

void expect_to_become_idle(const EngineCore& core) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const EngineStats stats = core.stats();
    if (stats.running == 0 && stats.waiting == 0 && stats.kv_cache_usage == 0) return;
    ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "the engine is still busy";
  }
}

}  // namespace sailfin
