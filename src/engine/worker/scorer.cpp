#include "engine/worker/scorer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/config/model_loading.h"
#include "engine/memory/memory_plan.h"

namespace sailfin {
namespace {

constexpr int kDefaultWindow = 2048;

}  // namespace

Scorer::Scorer(EngineOptions options) {
  options.speculative_config = "none";
  options.language_model_only = true;
  HostResources resources = gather_resources(options);
  const ModelSource source(options, resources.folder);
  const ModelSpec& config = source.config;
  text_.emplace(source.folder, parse_load_format(options.load_format), TemplateOverrides());
  device_ = std::move(resources.devices.front().device);
  device_->attach_thread();
  vocab_size_ = config.vocab_size;

  options.max_model_len =
      options.max_model_len.value_or(std::min(kDefaultWindow, config.max_length));
  options.max_num_batched_tokens = options.max_model_len;
  options.max_num_seqs = kMostRows;
  settings_ = settle(options, config, device_->planner());
  // One rank runs the whole model, whatever the options say.
  settings_.layout = {};
  settings_.overlap = {};
  const std::unique_ptr<TensorSource> tensors = source.open_weights();
  check_model_fits(
      Runner::count_weights(device_->planner(), config, *tensors, settings_, {}).bytes() +
          Runner::step_memory(device_->planner(), config, settings_, {}),
      device_->memory());
  runner_.emplace(*device_, config, *tensors, settings_, Partition());
  runner_->allocate_cache(settings_.pages_per_slot() + runner_->cache_spec().state().pages);
}

void Scorer::read(std::span<const TokenId> tokens) {
  const auto count = [](int size, int first = 0) {
    std::vector<std::int32_t> numbers(size);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
  };
  const auto rows = static_cast<std::int32_t>(tokens.size());
  const int pages = settings_.pages_per_slot();
  const CacheSpec& cache = runner_->cache_spec();
  device_->attach_thread();
  runner_->launch({.shape = {.parts = {{.rows = {rows}}}},
                   .sequences = {{.query_count = rows, .context_length = rows}},
                   .sources = {{.rows = rows, .start = 0, .page_count = pages}},
                   .named_tokens = {tokens.begin(), tokens.end()},
                   .new_pages = count(pages * cache.groups()),
                   .states = {cache.has_state() ? 1U : 0U, {.rows = rows, .own = 0}},
                   .state_pages = count(cache.state().pages, pages * cache.groups()),
                   .logit_rows = count(rows)});
  runner_->finish();
}

std::span<const float> Scorer::logits(int first, int count) {
  device_->attach_thread();
  runner_->read_logits({first, count}, logits_);
  return logits_;
}

}  // namespace sailfin
