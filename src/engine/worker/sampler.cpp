#include "engine/worker/sampler.h"

#include <cstring>

#include "engine/request/mask_builder.h"

namespace sailfin {
namespace {

std::size_t mask_bytes(const Settings& settings, int vocab_size) {
  return sizeof(std::uint32_t) * mask_words(vocab_size) * settings.limits.sequences;
}

}  // namespace

Sampler::Sampler(Device& device, const Context& context, const Settings& settings, int vocab_size,
                 const Slots& slots)
    : ops_(device.ops()),
      context_(context),
      vocab_size_(vocab_size),
      logprobs_mode_(settings.logprobs_mode),
      slots_(slots),
      token_counts_(device.allocate(sizeof(std::uint32_t) * settings.slots() * vocab_size)),
      spare_history_(device.allocate(sizeof(TokenId) * settings.max_length)),
      host_masks_(device.allocate_host(mask_bytes(settings, vocab_size))),
      masks_(device.allocate(mask_bytes(settings, vocab_size))) {}

std::size_t Sampler::bytes(const Settings& settings, int vocab_size) {
  return sizeof(std::uint32_t) * vocab_size * settings.slots() +
         sizeof(TokenId) * settings.max_length + mask_bytes(settings, vocab_size);
}

void Sampler::rebuild_counts(const PackedHistory& history) {
  const std::int32_t* tokens = history.on_device;
  if (tokens == nullptr) {
    // Rare: prefix hits let many long prompts start in one step. This copy may wait for the stream.
    context_.stream->copy(spare_history_.get(), history.on_host.data(),
                          history.on_host.size_bytes());
    tokens = reinterpret_cast<const std::int32_t*>(spare_history_.get());
  }
  ops_.count_tokens(context_, {.counts = token_counts() + history.slot * vocab_size_,
                               .vocab_size = vocab_size_,
                               .tokens = tokens,
                               .prompt_length = history.prompt_length,
                               .length = static_cast<std::int32_t>(history.on_host.size())});
}

void Sampler::upload_masks(const StepMasks& masks) {
  const std::size_t bytes = std::span(masks).size_bytes();
  std::memcpy(host_masks_.get(), masks.data(), bytes);
  context_.stream->copy(masks_.get(), host_masks_.get(), bytes);
}

void Sampler::sample(const PackedStep& packed, int first, const Matrix& logits,
                     const StepResults& results) {
  const auto* masks = reinterpret_cast<const std::uint32_t*>(masks_.get());
  ops_.sample(context_, {.logits = logits,
                         .rows = packed.sample_rows + first,
                         .biases = packed.biases,
                         .tokens = packed.placing.tokens,
                         .positions = packed.placing.positions,
                         .token_counts = token_counts(),
                         .drawn = slots_.drawn() + first,
                         .results = results.samples.data() + first,
                         .masks = packed.has_masks ? masks : nullptr,
                         .alternatives = results.alternatives.data(),
                         .logprobs_mode = logprobs_mode_});
}

void Sampler::commit(const PackedStep& packed, SampleResult* results) {
  ops_.commit_tokens(context_, {.state = slots_.state(),
                                .runs = packed.runs,
                                .run_count = packed.run_count,
                                .tokens = packed.placing.tokens,
                                .positions = packed.placing.positions,
                                .drawn = slots_.drawn(),
                                .token_counts = token_counts(),
                                .results = results,
                                .vocab_size = vocab_size_});
}

}  // namespace sailfin
