#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/host_matrix.h"
#include "ops/sampling.h"

// SampleRow's steps, done with a sort and in double precision.

namespace sailfin::harness {

/// Where the tests' tokens are drawn.
inline constexpr std::int32_t kDrawPosition = 41;

/// After the biases and the penalties.
std::vector<float> adjust_logits(std::span<const float> logits, const SampleRow& row,
                                 std::span<const LogitBias> biases,
                                 std::span<const std::uint32_t> counts);

/// All tokens, the likeliest first, and the lowest id first among equals.
std::vector<std::int32_t> rank_tokens(std::span<const float> logits);

/// Each token's chance after the temperature and the filters.
std::vector<double> kept_probabilities(std::span<const float> logits, const SampleRow& row);

/// The one right token, and any that float32 rounding could put in its place.
std::vector<std::int32_t> acceptable_tokens(std::span<const float> logits, const SampleRow& row);

/// After the temperature, and with minus infinity for what the filters remove.
std::vector<float> process_logits(std::span<const float> logits, const SampleRow& row);

std::vector<Expected> expected_logits(std::span<const float> logits);
std::vector<Expected> expected_logprobs(std::span<const float> logits);

}  // namespace sailfin::harness
