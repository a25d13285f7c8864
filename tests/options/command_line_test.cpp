#include "options/command_line.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "options/engine_flags.h"

namespace sailfin {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CommandLine : public testing::Test {
 protected:
  ~CommandLine() override { std::filesystem::remove(path_); }

  /// With `yaml`, the line also names a config file that holds it.
  EngineOptions parse(const std::string& line, const std::string& yaml = "") {
    std::istringstream words("run " + line);
    std::vector<std::string> arguments{std::istream_iterator<std::string>(words), {}};
    if (!yaml.empty()) {
      std::ofstream(path_) << yaml;
      arguments.push_back("--config=" + path_);
    }
    EngineOptions options;
    parse_command_line({{.name = "run", .flags = with_engine_flags(options, {{"names", &names_}})}},
                       arguments);
    return options;
  }

  std::string error_of(const std::string& line, const std::string& yaml = "") try {
    parse(line, yaml);
    return "no error";
  } catch (const Error& error) {
    return error.what();
  }

  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
  const std::string path_ = testing::TempDir() + std::to_string(getpid()) + ".yaml";
};

TEST_F(CommandLine, ConvertsSglangsSizesInAnyOrder) {
  const EngineOptions options = parse(
      "--max-total-tokens 4100 --max-prefill-tokens 16384 m --page-size 32 --mem-fraction-static "
      "0.8 --chunked-prefill-size 4096");
  EXPECT_EQ(options.num_gpu_blocks_override, 128);
  EXPECT_EQ(options.max_num_batched_tokens, 4096);
  EXPECT_DOUBLE_EQ(options.gpu_memory_utilization, 0.82);
  EXPECT_EQ(parse("m --base-gpu-id 2 --tp 2").devices, "2,3");
}

TEST_F(CommandLine, SglangsLayoutsKeepTheirNumberOfRanks) {
  const auto layout = [&](const char* line) {
    const EngineOptions options = parse(line);
    return std::tuple(options.tensor_parallel_size, options.data_parallel_size,
                      options.enable_dp_attention, options.enable_expert_parallel);
  };
  EXPECT_EQ(layout("m --tp 8 --dp 8 --enable-dp-attention --ep 8"), std::tuple(8, 1, true, true));
  EXPECT_EQ(layout("m --tp 8 --dp 2 --enable-dp-attention"), std::tuple(4, 2, false, true));
  EXPECT_EQ(layout("m --tp 4 --dp 2 --ep-size 1"), std::tuple(4, 2, false, false));
  EXPECT_EQ(layout("m -tp 4 -dp 2 --enable-dp-attention"), std::tuple(4, 2, true, false));
  EXPECT_EQ(layout("m --ep 8 --attn-dp-size 8 --tp 8"), std::tuple(8, 1, true, true));
  EXPECT_EQ(layout("m --tp 8 --attn-dp-size 2 --moe-dp-size 1"), std::tuple(4, 2, false, true));
  EXPECT_EQ(layout("m --tp 4 --dp 2 --attn-dp-size 1"), std::tuple(4, 2, false, false));
  EXPECT_THAT(error_of("m --tp 8 --attn-dp-size 3"), HasSubstr("--attn-dp-size 3 must divide"));
  EXPECT_THAT(error_of("m --tp 8 --dp 2 --attn-dp-size 2"), HasSubstr("do not go together"));
}

TEST_F(CommandLine, SglangsHierarchicalCacheSizesTheHostTier) {
  EXPECT_EQ(parse("m --enable-hierarchical-cache --hicache-size 0").hicache_ratio, 2);
  EXPECT_EQ(parse("m --hicache-ratio 1.5 --enable-hierarchical-cache").hicache_ratio, 1.5);
  EXPECT_EQ(parse("m --no-enable-hierarchical-cache").kv_offloading_size, 0);
  const auto gigabytes = [&](const char* line) {
    return parse(line).kv_offloading_size.value_or(0) * (1 << 30) / 1e9;
  };
  EXPECT_DOUBLE_EQ(gigabytes("m --hicache-size 30 --tp 4 --hicache-write-policy write_back"), 120);
  EXPECT_DOUBLE_EQ(gigabytes("m --hicache-size 30 --tp 8 --dp 2 --enable-dp-attention"), 120);
  EXPECT_DOUBLE_EQ(gigabytes("m --hicache-size 30 --tp 8 --dp 8 --enable-dp-attention"), 30);
  EXPECT_THAT(error_of("m --hicache-size lots"), HasSubstr("a number of gigabytes"));
  EXPECT_THAT(error_of("m --hicache-storage-backend file"), HasSubstr("only to the host"));
  EXPECT_THAT(error_of("m --kv-offloading-backend lmcache"), HasSubstr("give native"));
}

TEST_F(CommandLine, ReadsBytesAndCapsAsVllmDoes) {
  EXPECT_EQ(parse("m --kv-cache-memory-bytes 20G").kv_cache_memory_bytes, std::uint64_t{20} << 30);
  EXPECT_EQ(parse("m --kv-cache-memory-bytes 1.5g").kv_cache_memory_bytes, 1'500'000'000U);
  EXPECT_THAT(error_of("m --kv-cache-memory-bytes 0"), HasSubstr("a number of bytes"));
  EXPECT_EQ(parse("m --max-num-active-seqs 4 --max-num-seqs 8").max_num_seqs, 4);
  EXPECT_EQ(parse("m --additional-config.online_quant_config.a 1").online_quant_config,
            R"({"a":1})");
}

TEST_F(CommandLine, ForeignFlagsTakeTheirValuesAndNoMore) {
  EXPECT_EQ(parse("--cuda-graph-bs 1 2 -O3 -cc.level=3 -pp 1 --swap_space 4 --no-enable-lora "
                  "--no-enable-chunked-prefill m")
                .model,
            "m");
  EXPECT_EQ(parse("--load_dummy xavier a/b").load_format, "dummy");
  EXPECT_EQ(parse("--load_dummy a/b").model, "a/b");
  EXPECT_EQ(parse("m --revision --enable-lora").revision, "--enable-lora");
}

TEST_F(CommandLine, WhatFollowsABareFlagIsReadWithoutTheDisk) {
  const std::filesystem::path home = std::filesystem::current_path();
  const std::filesystem::path folder = testing::TempDir() + std::to_string(getpid());
  std::filesystem::create_directories(folder / "all");
  std::filesystem::current_path(folder);
  EXPECT_EQ(error_of("m --enable-tbo all"), "no error");
  std::filesystem::current_path(home);
  std::filesystem::remove_all(folder);
  EXPECT_EQ(parse("--enable-tbo all m").enable_tbo, "all");
  EXPECT_EQ(parse("--enable-tbo gemma").model, "gemma");
}

TEST_F(CommandLine, TheLastValueWinsUnderAnyName) {
  for (const char* line : {"--model a --model b", "a --model b", "--model-path=a --model b"}) {
    EXPECT_EQ(parse(line).model, "b") << line;
  }
  EXPECT_EQ(parse("", "model: a\nmodel-path: b").model, "b");
  EXPECT_THAT(error_of("a b"), HasSubstr("not expected: b"));
  EXPECT_THAT(error_of("a --zzzzzz 1 c"), HasSubstr("not expected: --zzzzzz 1 c"));
  EXPECT_EQ(parse("m --load-dummy --load-format auto").load_format, "auto");
  EXPECT_EQ(parse("m --load-format auto --load-dummy").load_format, "dummy");
  EXPECT_EQ(parse("m --dp-size 2 -dp 4").data_parallel_size, 4);
  EXPECT_EQ(parse("m --max-prefill-tokens 8 --chunked-prefill-size 9").max_num_batched_tokens, 8);
}

TEST_F(CommandLine, DottedKeysMakeOneObject) {
  EXPECT_EQ(parse("m --hf_overrides.a_b.c 4 --hf-overrides.a_b.d=yarn --rope-theta 5").hf_overrides,
            R"({"a_b":{"c":4,"d":"yarn"},"rope_theta":5})");
  EXPECT_THAT(error_of("m --hf-overrides.a 1 --hf-overrides.a.b 2"), HasSubstr("not an object"));
}

TEST_F(CommandLine, ConfigFileSetsWhatTheCommandLineLeavesOut) {
  const std::string yaml = R"(
model-path: from/file
tp: 2
disable_radix_cache: true
enforce-eager: false
enable-lora: false
enable-tbo: true
mem-fraction-static: 0.5
names: [a, b]
hf-overrides: {a: [1, "2"], b: {c: true}}
)";
  const EngineOptions file = parse("", yaml);
  EXPECT_EQ(file.model, "from/file");
  EXPECT_EQ(file.tensor_parallel_size, 2);
  EXPECT_FALSE(file.enable_prefix_caching || file.enforce_eager);
  EXPECT_EQ(file.enable_tbo, "prefill");
  EXPECT_EQ(file.hf_overrides, R"({"a":[1,"2"],"b":{"c":true}})");
  EXPECT_THAT(names(), ElementsAre("a", "b"));

  const EngineOptions both =
      parse("m -tp 4 --names c --gpu-memory-utilization 0.7 --enable-prefix-caching", yaml);
  EXPECT_EQ(both.model, "m");
  EXPECT_EQ(both.tensor_parallel_size, 4);
  EXPECT_TRUE(both.enable_prefix_caching);
  EXPECT_EQ(both.gpu_memory_utilization, 0.7);
  EXPECT_THAT(names(), ElementsAre("c"));
}

TEST_F(CommandLine, BadConfigFileSaysWhy) {
  EXPECT_THAT(error_of("m", "max-modle-len: 4"), HasSubstr("did you mean --max-model-len?"));
  EXPECT_THAT(error_of("m", "enforce-eager: 7"), HasSubstr("true or false"));
  EXPECT_THAT(error_of("m", "tp: [1"), HasSubstr("line 1"));
  EXPECT_THAT(error_of("m", "- tp"), HasSubstr("must have lines"));
  EXPECT_THAT(error_of("m", "hf-overrides: &a [*a]"), HasSubstr("parts"));
  EXPECT_THAT(error_of("m", "enable-tower-connector-lora: true"), HasSubstr("language model"));
  EXPECT_THAT(error_of("", "tp: 1"), HasSubstr("model is required"));
}

}  // namespace
}  // namespace sailfin
