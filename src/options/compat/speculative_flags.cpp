#include "options/compat/speculative_flags.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "core/ascii.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/json_field.h"
#include "core/json_text.h"
#include "core/log.h"
#include "core/parse_number.h"
#include "engine/config/speculation.h"

namespace sailfin {
namespace {

constexpr const char* kDrafts = "num_speculative_tokens";
constexpr const char* kSglangLength = "SGLANG_SIMULATE_ACC_LEN";
constexpr const char* kTensorRtDrafts = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS";

/// A flag as it was given.
struct Given {
  std::string name;
  std::string value;
  /// The target model.
  std::string model;

  int count() const { return parse_count(value, name); }
};

using Conversion = std::function<void(const Given& flag, Json& config)>;

double parse_real(const std::string& text, std::string_view source) {
  const std::optional<double> number = parse_number<double>(text);
  if (!number || !std::isfinite(*number)) fail("{} must be a number, not '{}'", source, text);
  return *number;
}

std::optional<std::int64_t> drafts_of(const Json& config) {
  return config.contains(kDrafts) ? whole_number(config[kDrafts]) : std::nullopt;
}

void limit_drafts(std::int64_t most, Json& config) {
  config[kDrafts] = std::min(most, drafts_of(config).value_or(most));
}

void pin(double length, Json& config) {
  config["rejection_sample_method"] = "synthetic";
  config["synthetic_acceptance_length"] = length;
}

Conversion sets_text(const char* key) {
  return [key](const Given& flag, Json& config) { config[key] = flag.value; };
}

Conversion sets_count(const char* key) {
  return [key](const Given& flag, Json& config) { config[key] = flag.count(); };
}

void convert_algorithm(const Given& flag, Json& config) {
  // SGLang's EAGLE also runs MTP heads. If it names another checkpoint, that says what it is.
  const bool has_own_model = config.contains("model") && config["model"] != flag.model;
  const std::map<std::string, const char*> methods = {{"none", "none"},
                                                      {"ngram", "ngram"},
                                                      {"standalone", "draft_model"},
                                                      {"eagle3", "eagle3"},
                                                      {"dflash", "dflash"},
                                                      {"dspark", "dspark"},
                                                      {"nextn", "mtp"},
                                                      {"eagle", has_own_model ? "auto" : "mtp"}};
  const auto found = methods.find(lower_case(flag.value));
  if (found == methods.end()) {
    fail(
        "--{} is not supported as '{}'; give NGRAM, STANDALONE, EAGLE3, DFLASH, DSPARK, or for an "
        "MTP head NEXTN or EAGLE",
        flag.name, flag.value);
  }
  config["method"] = found->second;
}

void convert_steps(const Given& flag, Json& config) {
  const int steps = flag.count();
  for (const char* method : {"dflash", "dspark", "ngram"}) {
    if (!config.contains("method") || config["method"] != method) continue;
    return log_info("--{} changes nothing: {} drafts in one step", flag.name, method);
  }
  limit_drafts(steps, config);
}

void convert_rows(const Given& flag, Json& config) {
  if (flag.count() < 2) {
    fail("--{} must be at least 2: it counts the drafts and the token before them", flag.name);
  }
  limit_drafts(flag.count() - 1, config);
}

void convert_drafts(const Given& flag, Json& config) { limit_drafts(flag.count(), config); }

void convert_branches(const Given& flag, Json& /*config*/) {
  if (flag.count() == 1) return;
  log_info("--{} {} is taken as 1: Sailfin runs a tree of drafts as a chain", flag.name,
           flag.value);
}

void convert_length(const Given& flag, Json& config) {
  pin(parse_real(flag.value, "--" + flag.name), config);
}

void convert_rate(const Given& flag, Json& config) {
  const double rate = parse_real(flag.value, "--" + flag.name);
  if (rate < 0 || rate > 1) fail("--{} must be from 0 to 1, not {}", flag.name, flag.value);
  if (config.contains("synthetic_acceptance_length")) {
    fail("--{} does not go with an acceptance length; leave one out", flag.name);
  }
  if (!drafts_of(config)) fail("--{} needs --num-speculative-tokens", flag.name);
  pin(1 + rate * static_cast<double>(*drafts_of(config)), config);
}

void convert(const char* name, const Conversion& conversion, EngineOptions& options,
             const std::string& value) {
  Json config = speculative_object(options);
  if (config.is_null()) return log_info("--{} changes nothing: speculation is off", name);
  conversion({name, value, options.model}, config);
  options.speculative_config = to_text(config);
}

std::optional<double> length_from_variables() {
  // SGLang's default is -1, and TensorRT-LLM's 0.
  if (const auto text = environment_variable(kSglangLength)) {
    if (const double length = parse_real(*text, kSglangLength); length > 0) {
      constexpr const char* kMethod = "SGLANG_SIMULATE_ACC_METHOD";
      const std::string method = environment_variable(kMethod).value_or("match-expected");
      if (method == "match-expected") return length;
      fail("{} is not supported as '{}'; unset it, or give match-expected", kMethod, method);
    }
  }
  const double drafts =
      parse_real(environment_variable(kTensorRtDrafts).value_or("0"), kTensorRtDrafts);
  return drafts > 0 ? std::optional(drafts + 1) : std::nullopt;
}

}  // namespace

std::vector<Flag> speculative_flags(EngineOptions& options) {
  constexpr const char* kRowsHelp = "Limits num_speculative_tokens to one less than this.";
  const auto row = [&](const char* name, std::vector<std::string> aliases, Conversion conversion,
                       const char* help) {
    return Flag{.name = name,
                .target = Foreign{Foreign::Treatment::kConverted, Foreign::Takes::kValue},
                .help = help,
                .aliases = std::move(aliases),
                .convert = std::bind_front(convert, name, std::move(conversion), std::ref(options)),
                .stands_for = "speculative-config",
                .outlasts_that = true};
  };
  // They run in this order, and the later ones read the keys of the earlier.
  return {
      row("spec-model",
          {"speculative-draft-model-path", "speculative-draft-model", "speculative-model",
           "draft-model"},
          sets_text("model"), "Sets `model` in --speculative-config."),
      row("spec-method", {"method"}, sets_text("method"), "Sets `method` there."),
      row("speculative-algorithm", {}, convert_algorithm,
          "Sets `method` by SGLang's name. `EAGLE` is `mtp`, or with a draft model goes by that."),
      row("speculative-draft-model-revision", {}, sets_text("revision"), "Sets `revision`."),
      row("speculative-draft-model-quantization", {}, sets_text("quantization"),
          "Sets `quantization`."),
      row("speculative-ngram-max-trie-depth", {}, sets_count("suffix_decoding_max_tree_depth"),
          "Sets suffix_decoding_max_tree_depth."),
      row("spec-tokens", {"num-speculative-tokens"}, sets_count(kDrafts),
          "Sets num_speculative_tokens."),
      row("speculative-num-steps", {}, convert_steps,
          "Limits num_speculative_tokens, except for `NGRAM`, `DFLASH` and `DSPARK`."),
      row("speculative-dspark-block-size", {}, convert_drafts, "Limits num_speculative_tokens."),
      row("speculative-num-draft-tokens", {}, convert_rows, kRowsHelp),
      row("speculative-dflash-block-size", {}, convert_rows, kRowsHelp),
      row("speculative-eagle-topk", {}, convert_branches, "Is taken as 1: a tree runs as a chain."),
      row("spec-decode-acceptance-length", {}, convert_length,
          "Pins acceptance at so many tokens a step, for benchmarks. The output is not the "
          "model's."),
      row("spec-decode-acceptance-rate", {}, convert_rate,
          "The same, as a share of num_speculative_tokens."),
  };
}

void pin_acceptance_by_variables(EngineOptions& options) {
  const std::optional<double> length = length_from_variables();
  if (!length) return;
  // The other engines do not speculate unasked, so a variable that is left over spoils no output.
  const Speculation asked = read_speculation(options);
  if (asked.is_default || asked.method == DraftMethod::kNone || asked.is_pinned()) return;
  Json config = speculative_object(options);
  // Both take a length that the drafts cannot reach as the nearest that they can.
  const double longest = asked.most_drafts ? *asked.most_drafts + 1.0 : *length;
  pin(std::max(1.0, std::min(*length, longest)), config);
  options.speculative_config = to_text(config);
}

void review_acceptance_variables() {
  for (const char* name : {kSglangLength, kTensorRtDrafts}) {
    if (!environment_variable(name)) continue;
    log_info("{} counts only if flags name a drafter, and do not pin its acceptance", name);
  }
}

}  // namespace sailfin
