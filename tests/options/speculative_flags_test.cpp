#include "options/compat/speculative_flags.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "engine/config/settings.h"
#include "engine/config/speculation.h"
#include "options/command_line.h"
#include "options/compat/variables.h"
#include "options/engine_flags.h"

namespace sailfin {
namespace {

using enum DraftMethod;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kSglangLength = "SGLANG_SIMULATE_ACC_LEN";
constexpr const char* kSglangMethod = "SGLANG_SIMULATE_ACC_METHOD";
constexpr const char* kTensorRtDrafts = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS";

class SpeculativeFlags : public testing::Test {
 protected:
  ~SpeculativeFlags() override {
    std::filesystem::remove(path_);
    for (const char* name : {kSglangLength, kSglangMethod, kTensorRtDrafts}) unsetenv(name);
  }

  /// With `yaml`, the line also names a config file that holds it.
  Speculation read(const std::string& line, const std::string& yaml = "") {
    std::istringstream words("run target " + line);
    std::vector<std::string> arguments{std::istream_iterator<std::string>(words), {}};
    if (!yaml.empty()) {
      std::ofstream(path_) << yaml;
      arguments.push_back("--config=" + path_);
    }
    EngineOptions options;
    parse_command_line({{.name = "run", .flags = with_engine_flags(options, {})}}, arguments);
    // As `serve` and then the Engine do.
    options = with_foreign_variables(with_foreign_variables(options));
    check_options(options);
    return read_speculation(options);
  }

 private:
  const std::string path_ = testing::TempDir() + std::to_string(getpid()) + ".yaml";
};

TEST_F(SpeculativeFlags, EachPeersLineGivesItsDrafterAndDrafts) {
  struct Case {
    const char* line;
    DraftMethod method;
    const char* model;
    std::optional<int> drafts;
  };
  const std::vector<Case> cases = {
      {"-sc none", kNone, "", {}},
      {R"(-sc {"method":"eagle3","model":"d","num_speculative_tokens":3})", kEagle3, "d", 3},
      {"-sc.method dspark -sc.model d -sc.num-speculative-tokens 700", kDflash, "d", 700},
      {"--speculative_config.method qwen3_5_mtp", kMtp, "", {}},
      {R"(--spec-tokens 2 -sc {"model":"d"})", kFromCheckpoint, "d", 2},
      {R"(-sc {"model":"[ngram]","revision":null})", kLookup, "", {}},
      {"--spec-method draft_model --spec-model d --spec-tokens 5", kDraftModel, "d", 5},
      {"--spec-method suffix", kLookup, "", {}},
      {"--speculative-algo EAGLE3 --speculative-draft-model-path d --speculative-num-steps 5 "
       "--speculative-eagle-topk 8 --speculative-num-draft-tokens 32",
       kEagle3, "d", 5},
      {"--speculative-algorithm EAGLE --speculative-num-steps 3", kMtp, "", 3},
      {"--speculative-algorithm EAGLE --speculative-draft-model target", kMtp, "", {}},
      {"--speculative-algorithm EAGLE --speculative-draft-model d", kFromCheckpoint, "d", {}},
      {"--speculative-algorithm nextn --speculative-draft-model d", kMtp, "d", {}},
      {"--speculative-algorithm STANDALONE --speculative-draft-model d", kDraftModel, "d", {}},
      {"--speculative-algorithm DFLASH --speculative-draft-model d --speculative-num-steps 1 "
       "--speculative-num-draft-tokens 8 --speculative-accept-threshold-acc 1.0",
       kDflash, "d", 7},
      {"--speculative-algorithm DSPARK --draft-model d --speculative-dspark-block-size 7", kDflash,
       "d", 7},
      {"--speculative-algorithm NGRAM --speculative-ngram-max-bfs-breadth 4", kLookup, "", {}},
      {"--speculative-algorithm none --speculative-num-steps 3", kNone, "", {}},
      {"--method eagle3 --draft-model d --num-speculative-tokens 3", kEagle3, "d", 3},
      {"--method eagle3 --draft-model d -sc none", kNone, "", {}},
  };
  for (const Case& given : cases) {
    SCOPED_TRACE(given.line);
    const Speculation speculation = read(given.line);
    EXPECT_EQ(speculation.method, given.method);
    EXPECT_EQ(speculation.model, given.model);
    EXPECT_EQ(speculation.most_drafts, given.drafts);
    EXPECT_FALSE(speculation.is_default || speculation.is_pinned());
  }
}

TEST_F(SpeculativeFlags, ACountAloneLimitsTheDefault) {
  EXPECT_TRUE(read("").is_default);
  const Speculation limited = read("--spec-tokens 2");
  EXPECT_TRUE(limited.is_default);
  EXPECT_EQ(limited.most_drafts, 2);
}

TEST_F(SpeculativeFlags, TheCommandLineWinsOverAFile) {
  const std::string file = "speculative-config: {model: d, num_speculative_tokens: 3}";
  EXPECT_EQ(read("", file).most_drafts, 3);
  EXPECT_EQ(read("--spec-tokens 5", file).most_drafts, 5);
  EXPECT_EQ(read("-sc none", file).method, kNone);
  EXPECT_EQ(read("-sc.method mtp", "speculative_algorithm: NGRAM").method, kMtp);
}

TEST_F(SpeculativeFlags, TheOtherKeysAreHonoured) {
  const Speculation lookup =
      read("-sc.prompt_lookup_max 4 -sc.num_speculative_tokens_per_batch_size [[9,64,0],[1,8,3]]");
  EXPECT_EQ(lookup.least_match, 4);
  EXPECT_EQ(lookup.most_match, 4);
  EXPECT_THAT(lookup.by_batch, ElementsAre(FieldsAre(1, 8, 3), FieldsAre(9, 64, 0)));
  EXPECT_EQ(read("--speculative-ngram-max-trie-depth 18").most_match, 18);
  EXPECT_EQ(read("--spec-model d").revision, "main");
  EXPECT_EQ(read("--spec-model d --speculative-draft-model-revision v2").revision, "v2");
  EXPECT_EQ(read("--spec-model d -sc.quantization fp8").quantization, "fp8");
  EXPECT_EQ(read("--spec-model d --speculative-draft-model-quantization unquant").quantization,
            "none");
  EXPECT_EQ(read("--spec-model d -sc.quantization awq").quantization, std::nullopt);
}

TEST_F(SpeculativeFlags, FlagsPinAcceptance) {
  const std::string synthetic = "-sc.method mtp -sc.rejection_sample_method synthetic ";
  EXPECT_EQ(read(synthetic + "-sc.synthetic_acceptance_length 3.39").pinned_length, 3.39);
  const Speculation by_rates = read(synthetic + "-sc.synthetic_acceptance_rates [1,0.5]");
  EXPECT_THAT(by_rates.pinned_rates, ElementsAre(1, 0.5));
  EXPECT_EQ(by_rates.most_drafts, 2);
  const std::string atom = "--method mtp --num-speculative-tokens 4 --spec-decode-acceptance-";
  EXPECT_EQ(read(atom + "length 2.5").pinned_length, 2.5);
  EXPECT_EQ(read(atom + "rate 0.5").pinned_length, 3);
}

TEST_F(SpeculativeFlags, VariablesPinOnlyADrafterThatWasNamed) {
  setenv(kTensorRtDrafts, "1.5", 1);
  setenv(kSglangLength, "-1", 1);
  EXPECT_EQ(read("--method mtp").pinned_length, 2.5);
  setenv(kSglangLength, "3.39", 1);
  EXPECT_EQ(read("--speculative-algorithm NEXTN").pinned_length, 3.39);
  EXPECT_EQ(read("--speculative-algorithm NEXTN --speculative-num-steps 1").pinned_length, 2);
  EXPECT_EQ(read("--method mtp --spec-decode-acceptance-length 1.5").pinned_length, 1.5);
  for (const char* line : {"", "--spec-tokens 3", "-sc none"}) EXPECT_FALSE(read(line).is_pinned());
  setenv(kSglangMethod, "multinomial", 1);
  EXPECT_THAT([&] { read("--method mtp"); }, ThrowsMessage<Error>(HasSubstr(kSglangMethod)));
  setenv(kSglangLength, "many", 1);
  EXPECT_THAT([&] { read(""); }, ThrowsMessage<Error>(HasSubstr(kSglangLength)));
}

TEST_F(SpeculativeFlags, WhatCannotBeHonouredIsRefusedByName) {
  const std::string synthetic = "-sc.method mtp -sc.rejection_sample_method synthetic ";
  const std::string by_batch = "-sc.num_speculative_tokens_per_batch_size ";
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"-sc ngram", "must be none, or a JSON object"},
      {"-sc {method:ngram}", "--speculative-config"},
      {"-sc.method eagle", R"(method is "eagle", which is not supported)"},
      {"-sc.method 3", "method is 3"},
      {"-sc.method eagle3", "no model is named"},
      {"-sc.methd ngram", "methd is not a key"},
      {"-sc.subfolder eagle3", "subfolder is not supported"},
      {"-sc.prefill_context_kv_only true", "prefill_context_kv_only is not supported"},
      {"-sc.num_speculative_tokens 0", "num_speculative_tokens is 0"},
      {"-sc.prompt_lookup_min 5 -sc.prompt_lookup_max 2", "prompt_lookup_min is 5"},
      {by_batch + "[[1,8,3],[8,16,1]]", "do not overlap"},
      {by_batch + "[[2,8,3]]", "start at a batch of 1"},
      {by_batch + "[[1,8]]", "[first batch size, last batch size, drafts]"},
      {"-sc.rejection_sample_method fly", "no lossy acceptance"},
      {"--speculative-accept-threshold-single 0.9", "no lossy acceptance"},
      {"-sc.synthetic_acceptance_length 2", "rejection_sample_method is missing"},
      {synthetic, "needs one of"},
      {synthetic + "-sc.synthetic_acceptance_length 5 --spec-tokens 3", "length is 5"},
      {synthetic + "-sc.synthetic_acceptance_rates [0.5,0.6]", "rates[1] is 0.6"},
      {synthetic + "-sc.synthetic_acceptance_rates [0.5] --spec-tokens 3", "one chance for each"},
      {"--spec-decode-acceptance-length 2", "method is missing"},
      {"--method mtp --spec-decode-acceptance-rate 0.5", "needs --num-speculative-tokens"},
      {"--speculative-algorithm UNO", "not supported as 'UNO'"},
      {"--speculative-num-draft-tokens 1", "at least 2"},
  };
  for (const auto& given : cases) {
    EXPECT_THAT([&] { read(given.first); }, ThrowsMessage<Error>(HasSubstr(given.second)))
        << given.first;
  }
}

}  // namespace
}  // namespace sailfin
