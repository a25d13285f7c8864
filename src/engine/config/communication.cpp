#include "engine/config/communication.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "core/ascii.h"
#include "core/environment.h"
#include "core/error.h"

namespace sailfin {
namespace {

constexpr int kDefaultMinPrefillRows = 8192;
/// For tests, whose models are tiny.
constexpr const char* kMinBytesVariable = "SAILFIN_COMPRESS_MIN_BYTES";

constexpr auto kCodecs = std::to_array<std::pair<std::string_view, Codec>>({
    {"none", Codec::kOff},
    {"fp", Codec::kPlain},
    {"fp8", Codec::kFp8},
    {"int6", Codec::kInt6},
    {"int4", Codec::kInt4},
});

Overlap::Steps parse_steps(std::string_view name) {
  using enum Overlap::Steps;
  for (const Overlap::Steps steps : {kNone, kPrefill, kAll}) {
    if (name == name_of(steps)) return steps;
  }
  fail("--enable-tbo is '{}'; use prefill, all or off", name);
}

}  // namespace

std::string_view name_of(Overlap::Steps steps) {
  if (steps == Overlap::Steps::kNone) return "off";
  return steps == Overlap::Steps::kAll ? "all" : "prefill";
}

std::string_view name_of(Codec codec) {
  return std::ranges::find(kCodecs, codec, &std::pair<std::string_view, Codec>::second)->first;
}

Codec parse_codec(std::string_view source, std::string_view text) {
  const std::string name = lower_case(text);
  for (const auto& [known, codec] : kCodecs) {
    if (name == known) return codec;
  }
  fail("{} is '{}'; use NONE, FP, FP8, INT6 or INT4", source, text);
}

Overlap overlap_of(const EngineOptions& options, int most_rows) {
  const Overlap::Steps steps = parse_steps(options.enable_tbo);
  if (steps == Overlap::Steps::kNone) return {};
  return {steps,
          options.tbo_prefill_min_tokens.value_or(std::min(kDefaultMinPrefillRows, most_rows))};
}

Compression compression_of(const EngineOptions& options) {
  Compression compression;
  if (!options.all_reduce_quantization.empty()) {
    compression.codec = parse_codec("--all-reduce-quantization", options.all_reduce_quantization);
  }
  if (compression.codec == Codec::kOff) return compression;
  compression.casts_to_float16 = options.all_reduce_in_float16.value_or(true);
  if (const auto bytes = environment_count(kMinBytesVariable)) compression.min_bytes = *bytes;
  if (const auto mebibytes = options.all_reduce_max_mebibytes) {
    compression.max_bytes = static_cast<std::size_t>(*mebibytes) << 20;
  }
  return compression;
}

PeerUse peer_use_of(const EngineOptions& options) {
  const std::string level = environment_variable("NCCL_P2P_LEVEL").value_or("");
  if (environment_flag("NCCL_P2P_DISABLE").value_or(false) || level == "0" || level == "LOC") {
    return PeerUse::kNone;
  }
  return options.disable_custom_all_reduce ? PeerUse::kByNcclAlone : PeerUse::kAny;
}

}  // namespace sailfin
