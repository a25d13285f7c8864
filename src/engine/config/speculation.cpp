#include "engine/config/speculation.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "core/ascii.h"
#include "core/error.h"
#include "core/json_field.h"
#include "core/log.h"

namespace sailfin {
namespace {

constexpr const char* kFlag = "--speculative-config";
constexpr int kLargestCount = std::numeric_limits<int>::max();

/// A method's first name is the one that it is reported under.
constexpr auto kMethods = std::to_array<std::pair<std::string_view, DraftMethod>>({
    {"none", DraftMethod::kNone},
    {"ngram", DraftMethod::kLookup},
    {"[ngram]", DraftMethod::kLookup},
    {"ngram_gpu", DraftMethod::kLookup},
    {"suffix", DraftMethod::kLookup},
    {"draft_model", DraftMethod::kDraftModel},
    {"eagle3", DraftMethod::kEagle3},
    {"dflash", DraftMethod::kDflash},
    {"dspark", DraftMethod::kDflash},
    {"mtp", DraftMethod::kMtp},
    {"auto", DraftMethod::kFromCheckpoint},
});

/// Keys that are treated alike, for one reason. Spaces part them.
struct Keys {
  std::string_view reason;
  std::string_view names;

  bool has(std::string_view key) const {
    return !key.empty() && key.find(' ') == std::string_view::npos &&
           fmt::format(" {} ", names).find(fmt::format(" {} ", key)) != std::string::npos;
  }
};

constexpr Keys kCommonKeys = {
    "",
    "method num_speculative_tokens num_speculative_tokens_per_batch_size rejection_sample_method "
    "synthetic_acceptance_length synthetic_acceptance_rates enable_adaptive_verification"};
constexpr Keys kLookupKeys = {"the drafter is a model",
                              "prompt_lookup_min prompt_lookup_max suffix_decoding_max_tree_depth"};
constexpr Keys kModelKeys = {"lookup has no weights", "model revision quantization"};

constexpr auto kIgnoredKeys = std::to_array<Keys>({
    {"Sailfin picks the drafter's kernels and graphs",
     "enforce_eager attention_backend moe_backend use_local_argmax_reduction parallel_drafting "
     "index_share_for_mtp_iteration draft_lm_head_quantization dspark_draft_topk xpress_topc"},
    {"the drafter follows the target's flags",
     "draft_tensor_parallel_size draft_decode_context_parallel_size draft_enable_eplb "
     "kv_cache_dtype max_model_len draft_load_config"},
    {"no code from a checkpoint ever runs", "code_revision"},
    {"a draft is accepted when it is the token that the target samples",
     "draft_sample_method draft_temperature_scale"},
    {"lookup reads only the request's own tokens, and follows one match",
     "suffix_decoding_max_cached_requests suffix_decoding_corpus_tokens "
     "suffix_decoding_max_spec_factor suffix_decoding_min_token_prob"},
    {"it only tunes a feature that is off",
     "fly_window_size fly_entropy_threshold fly_entropy_top_k"},
});

/// Refused unless they are false.
constexpr auto kRefusedKeys = std::to_array<Keys>({
    {"Sailfin reads a drafter from a folder of its own; name that as model", "subfolder"},
    {"Sailfin runs no plug-ins", "speculator_options"},
    {"Sailfin has no disaggregated prefill",
     "prefill_skip_draft_verification prefill_context_kv_only"},
});

const Keys* group_of(std::string_view key, std::span<const Keys> groups) {
  const auto found = std::ranges::find_if(groups, [&](const Keys& keys) { return keys.has(key); });
  return found == groups.end() ? nullptr : &*found;
}

/// Nothing for the name of a checkpoint's format.
std::optional<std::string> quantization_of(const JsonField& field) {
  if (field.text() == "fp8") return "fp8";
  if (field.text() == "none" || field.text() == "unquant") return "none";
  return std::nullopt;
}

/// Why a key changes nothing, or empty if it is read. Throws Error for one that is refused.
std::string_view reason_to_ignore(std::string_view key, const JsonField& value,
                                  const Speculation& speculation) {
  if (!value.is_present() || kCommonKeys.has(key)) return {};
  const bool is_lookup = speculation.method == DraftMethod::kLookup;
  if (kLookupKeys.has(key)) return is_lookup ? "" : kLookupKeys.reason;
  if (key == "quantization" && !quantization_of(value)) {
    return "a drafter is read as it is stored, or quantized to fp8";
  }
  if (key == "quantization" && speculation.is_default) return {};
  if (kModelKeys.has(key)) return is_lookup ? kModelKeys.reason : "";
  if (const Keys* ignored = group_of(key, kIgnoredKeys)) return ignored->reason;
  const Keys* refused = group_of(key, kRefusedKeys);
  if (refused == nullptr) {
    value.refuse("is not a key; the main ones are method, model and num_speculative_tokens");
  }
  if (value.json() == false) return {};
  value.refuse(fmt::format("is not supported: {}", refused->reason));
}

std::optional<int> count_of(const JsonField& field) {
  if (!field.is_present()) return std::nullopt;
  return static_cast<int>(field.integer(1, kLargestCount));
}

DraftMethod method_named(const JsonField& field) {
  // vLLM still takes each family's own name, such as deepseek_mtp.
  if (field.text().ends_with("_mtp")) return DraftMethod::kMtp;
  for (const auto& [name, method] : kMethods) {
    if (name == field.text()) return method;
  }
  field.refuse_text("ngram, suffix, draft_model, eagle3, dflash, dspark, mtp and none");
}

void read_drafter(const JsonField& config, const std::string& target, Speculation& speculation) {
  using enum DraftMethod;
  std::string model = config.text("model").value_or("");
  DraftMethod& method = speculation.method;
  speculation.is_default = model.empty() && !config["method"].is_present();
  if (config["method"].is_present()) {
    method = method_named(config["method"]);
  } else if (!model.empty() && model != "ngram" && model != "[ngram]") {
    method = kFromCheckpoint;
  }
  if (config["quantization"].is_present()) {
    speculation.quantization = quantization_of(config["quantization"]);
  }
  if (method == kNone || method == kLookup) return;
  if (method == kMtp && (model.empty() || model == target)) return;
  if (model.empty()) {
    config["method"].refuse_value("no model is named; give the drafter's folder or hub name");
  }
  speculation.model = std::move(model);
  speculation.revision = config.text("revision").value_or("");
  if (speculation.revision.empty()) speculation.revision = "main";
}

void read_matches(const JsonField& config, Speculation& speculation) {
  const std::optional<int> least = count_of(config["prompt_lookup_min"]);
  std::optional<int> most = count_of(config["prompt_lookup_max"]);
  // As in vLLM, each of the two defaults to the other.
  speculation.least_match = least ? least : most;
  if (!most) most = count_of(config["suffix_decoding_max_tree_depth"]);
  speculation.most_match = most ? most : least;
  if (speculation.least_match > speculation.most_match) {
    config["prompt_lookup_min"].refuse_value("it must not be above the longest match");
  }
}

std::vector<DraftLimit> read_limits(const JsonField& field) {
  std::vector<DraftLimit> limits;
  if (!field.is_present()) return limits;
  for (const JsonField& entry : field.items()) {
    entry.require(entry.size() == 3, "[first batch size, last batch size, drafts]");
    const auto item = [&](std::size_t index, int least) {
      return static_cast<int>(entry[index].integer(least, kLargestCount));
    };
    const int first = item(0, 1);
    limits.push_back({first, item(1, first), item(2, 0)});
  }
  std::ranges::sort(limits, {}, &DraftLimit::first_batch);
  const auto overlap = [](const DraftLimit& one, const DraftLimit& next) {
    return next.first_batch <= one.last_batch;
  };
  field.require(!limits.empty() && limits.front().first_batch == 1 &&
                    std::ranges::adjacent_find(limits, overlap) == limits.end(),
                "ranges that start at a batch of 1 and do not overlap");
  return limits;
}

void read_pinned_rates(const JsonField& field, Speculation& speculation) {
  std::vector<double>& rates = speculation.pinned_rates;
  for (const JsonField& item : field.items()) {
    item.require(item.number() >= 0 && item.number() <= (rates.empty() ? 1 : rates.back()),
                 "from 0 to 1, and no higher than the one before it");
    rates.push_back(item.number());
  }
  const int count = static_cast<int>(rates.size());
  field.require(count > 0 && count == speculation.most_drafts.value_or(count),
                "one chance for each of num_speculative_tokens");
  speculation.most_drafts = count;
}

void read_acceptance(const JsonField& config, Speculation& speculation) {
  const JsonField rule = config["rejection_sample_method"];
  const JsonField length = config["synthetic_acceptance_length"];
  const JsonField rates = config["synthetic_acceptance_rates"];
  if (rule.is_present() && rule.text() == "fly") {
    rule.refuse_value("Sailfin has no lossy acceptance; leave it out");
  }
  // The other two keep the target's distribution, as Sailfin's own rule does.
  const bool is_pinned =
      rule.is_present() &&
      rule.choose<bool>({{"standard", false}, {"block", false}, {"synthetic", true}});
  if (!is_pinned) {
    if (!length.is_present() && !rates.is_present()) return;
    rule.refuse_value("a synthetic acceptance needs it to be \"synthetic\"");
  }
  if (length.is_present() == rates.is_present()) {
    rule.refuse_value("it needs one of synthetic_acceptance_length and synthetic_acceptance_rates");
  }
  if (speculation.is_default) config["method"].refuse_value("pinned acceptance needs one");
  if (rates.is_present()) return read_pinned_rates(rates, speculation);
  const double longest = speculation.most_drafts.value_or(kLargestCount - 1) + 1.0;
  length.require(length.number() >= 1 && length.number() <= longest,
                 "from 1 to num_speculative_tokens + 1");
  speculation.pinned_length = length.number();
}

}  // namespace

std::string_view name_of(DraftMethod method) {
  return std::ranges::find(kMethods, method, &decltype(kMethods)::value_type::second)->first;
}

Json speculative_object(const EngineOptions& options) {
  const std::string& text = options.speculative_config;
  Json object = Json::object();
  if (text.empty()) return object;
  if (lower_case(text) == "none") return nullptr;
  const Json given = text.find('{') == std::string::npos ? Json() : parse_json(text, kFlag);
  if (!given.is_object()) {
    fail(R"({} must be none, or a JSON object such as {{"method": "ngram"}}, not '{:.100}')", kFlag,
         text);
  }
  for (const auto& item : given.items()) {
    std::string key = item.key();
    std::ranges::replace(key, '-', '_');
    object[key] = item.value();
  }
  return object.contains("method") && object["method"] == "none" ? Json() : object;
}

Speculation read_speculation(const EngineOptions& options) {
  Json object = speculative_object(options);
  if (object.is_null()) return {.method = DraftMethod::kNone, .is_default = false};
  const JsonField config = JsonField::of_file(std::move(object), kFlag);
  Speculation speculation;
  read_drafter(config, options.model, speculation);
  for (const auto& [key, value] : config.members()) {
    reason_to_ignore(key, value, speculation);
  }
  speculation.most_drafts = count_of(config["num_speculative_tokens"]);
  speculation.adapts = config.boolean("enable_adaptive_verification").value_or(true);
  speculation.by_batch = read_limits(config["num_speculative_tokens_per_batch_size"]);
  if (speculation.method == DraftMethod::kLookup) read_matches(config, speculation);
  read_acceptance(config, speculation);
  return speculation;
}

void review_speculation(const EngineOptions& options) {
  const Speculation speculation = read_speculation(options);
  if (speculation.method == DraftMethod::kNone) return;
  const JsonField config = JsonField::of_file(speculative_object(options), kFlag);
  for (const auto& [key, value] : config.members()) {
    const std::string_view reason = reason_to_ignore(key, value, speculation);
    if (!reason.empty()) log_info("{} in {} changes nothing: {}", key, kFlag, reason);
  }
  if (!speculation.is_pinned()) return;
  const std::vector<double>& rates = speculation.pinned_rates;
  log_warning(
      "Acceptance is pinned at {:.4g} tokens a step, so the output is not the model's: use it only "
      "to measure speed",
      speculation.pinned_length.value_or(std::accumulate(rates.begin(), rates.end(), 1.0)));
}

}  // namespace sailfin
