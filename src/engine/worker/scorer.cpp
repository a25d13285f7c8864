#include "engine/worker/scorer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/config/model_loading.h"
#include "engine/memory/memory_plan.h"

namespace sailfin {
namespace {

constexpr int kDefaultWindow = 2048;

const std::int32_t* integers_of(const Buffer& buffer) {
  return reinterpret_cast<const std::int32_t*>(buffer.get());
}

}  // namespace

Scorer::Scorer(EngineOptions options) {
  HostResources resources = gather_resources(options);
  const ModelSource source(options, resources.folder);
  const ModelSpec& config = source.config;
  text_.emplace(source.folder, parse_load_format(options.load_format), TemplateOverrides());
  device_ = std::move(resources.devices.front().device);
  device_->attach_thread();
  stream_ = device_->create_stream();

  options.max_model_len =
      options.max_model_len.value_or(std::min(kDefaultWindow, config.max_length));
  options.max_num_batched_tokens = options.max_model_len;
  options.max_num_seqs = kMostRows;
  settings_ = settle(options, config, device_->planner());
  const ModelOptions loading = model_options(*device_, stream_.get(), settings_, {});
  const std::unique_ptr<TensorSource> tensors = source.open_weights();
  check_model_fits(weight_bytes(config, *tensors, loading) + step_bytes(config, loading),
                   device_->memory());
  model_ = std::make_unique<Model>(config, *tensors, loading);
  workspace_ = device_->ops().create_workspace(model_->workspace_needs());
  context_ = {.stream = stream_.get(), .workspace = workspace_.get()};
  cache_.emplace(*device_, *model_, settings_, ceil_div(window(), settings_.page_size));

  std::vector<std::int32_t> indices(window());
  std::iota(indices.begin(), indices.end(), 0);
  indices_ = upload(std::as_bytes(std::span(indices)));
}

void Scorer::read(std::span<const TokenId> tokens) {
  device_->attach_thread();
  const Planner& planner = device_->planner();
  const auto rows = static_cast<std::int32_t>(tokens.size());
  const SequenceSpan sequence = {.query_count = rows, .context_length = rows};
  const Buffer token_buffer = upload(std::as_bytes(tokens));
  Step step = {.rows = rows,
               .tokens = integers_of(token_buffer),
               .positions = integers_of(indices_),
               .cache_slots = integers_of(indices_),
               .pages = integers_of(indices_)};
  step.fit_to_spans({&sequence, 1});
  std::vector<Buffer> plan_buffers;
  std::vector<const std::byte*> plans;
  for (const AttentionShape& shape : model_->attention_shapes()) {
    std::vector<std::byte> plan(
        planner.attention_plan_bytes(shape, {rows, std::min(rows, settings_.limits.sequences)}));
    planner.plan_attention(context_, shape, {&sequence, 1}, step, plan);
    plans.push_back(plan_buffers.emplace_back(upload(plan)).get());
  }
  const StepPart part = {.shape = {.rows = {rows}}, .steps = {step}, .plans = plans};
  model_->forward(context_, {.parts = {&part, 1}, .caches = cache_->layers()});
  stream_->synchronize();
}

std::span<const float> Scorer::logits(int first, int count) {
  device_->attach_thread();
  const Matrix logits = model_->logits(context_, integers_of(indices_) + first, count);
  logits_.resize(logits.rows * logits.columns);
  stream_->copy(logits_.data(), logits.data, logits.bytes());
  stream_->synchronize();
  return logits_;
}

Buffer Scorer::upload(std::span<const std::byte> bytes) {
  Buffer buffer = device_->allocate(bytes.size());
  stream_->copy(buffer.get(), bytes.data(), bytes.size());
  return buffer;
}

}  // namespace sailfin
