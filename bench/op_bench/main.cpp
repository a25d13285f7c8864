// Times the CUDA back end's ops. Each line of standard input is one measurement, and gets one line
// of JSON in reply:
//
//   bandwidth
//   ops=attention sequences=1x50000+127x200 tuning=decode_split=8
//   ops=attention sequences=8x32768:5+8x2048 slack=4 decode_rows=8
//   ops=qkv,o,gate_up,down sequences=4x4096:4096 seconds=3
//   ops=qkv,rope_cache,attention sequences=16x4096 weights=w4 cache=fp8
//   ops=moe sequences=16x1 experts=128 top_k=8 hidden=2048 intermediate=768
//
// Sequences are COUNTxCONTEXT, with :ROWS for several rows. `tuning` is SAILFIN_CUDA_TUNING. The
// shapes are Llama-3.1-8B's unless hidden, intermediate, vocab, query_heads, kv_heads, head_dim,
// page_size or window is given. random_weight.cpp lists the formats of `weights`.
//
// With `experts`, `intermediate` is that of one expert. `moe` is the router's product and Ops::moe,
// and `moe_only` the latter alone. `moe_norm` leaves the experts' sum to a norm, as a model does.
//
// `delta_net` has `value_heads` and `key_heads` of 128, by default the 48 and 16 of Qwen3.5-27B.
// `gated=1` is AttentionArgs::is_gated.
//
// `packed` and `packed_causal` attend within each sequence's rows, without a cache.
//
// `rope_dim=64 kv_heads=1 head_dim=512` makes the cache latent. `attention` is then the absorbed
// kernel alone. With `key_dim=128`, `latent` is all of Ops::latent_attention.
//
// With `shared=KEYS`, the decodes have their first keys in common, in groups of `sharers` if that
// is given. `shares_keys=0` reads them for each all the same.
//
// With `sparse_blocks`, attention reads so many blocks of `sparse_block_size` keys, which `select`
// chooses. `contended=1` is Context::is_contended. `slack` and `decode_rows` are those of Workload.

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <sstream>

#include "backends/open_device.h"
#include "core/environment.h"
#include "core/error.h"
#include "layer_bench.h"

namespace sailfin::bench {
namespace {

constexpr const char* kTuningVariable = "SAILFIN_CUDA_TUNING";

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

std::vector<SequenceSpan> parse_sequences(const std::string& text) {
  std::vector<SequenceSpan> sequences;
  for (const std::string& group : split(text, '+')) {
    int count = 0;
    SequenceSpan span = {.query_count = 1};
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the values are checked.
    std::sscanf(group.c_str(), "%dx%d:%d", &count, &span.context_length, &span.query_count);
    if (count < 1 || span.query_count < 1 || span.context_length < span.query_count) {
      fail("'{}' is not COUNTxCONTEXT or COUNTxCONTEXT:ROWS", group);
    }
    sequences.insert(sequences.end(), count, span);
  }
  return sequences;
}

/// Also sets the tuning, which the next GPU to open reads.
Workload parse_workload(const std::string& line) {
  Workload workload;
  AttentionShape& attention = workload.shape.attention;
  const std::map<std::string, int*> sizes = {{"hidden", &workload.shape.hidden},
                                             {"intermediate", &workload.shape.intermediate},
                                             {"vocab", &workload.shape.vocab},
                                             {"query_heads", &attention.query_heads},
                                             {"kv_heads", &attention.kv_heads},
                                             {"head_dim", &attention.head_dim},
                                             {"page_size", &attention.page_size},
                                             {"window", &attention.window},
                                             {"rope_dim", &attention.latent.rope_dim},
                                             {"key_dim", &attention.latent.key_dim},
                                             {"slack", &workload.slack},
                                             {"decode_rows", &workload.decode_rows},
                                             {"shared", &workload.shared},
                                             {"sharers", &workload.sharers},
                                             {"value_heads", &workload.shape.delta_net.value_heads},
                                             {"key_heads", &workload.shape.delta_net.key_heads},
                                             {"experts", &workload.shape.experts},
                                             {"top_k", &workload.shape.top_k},
                                             {"sparse_blocks", &attention.sparse.blocks},
                                             {"sparse_block_size", &attention.sparse.block_size}};
  unsetenv(kTuningVariable);
  for (const std::string& word : split(line, ' ')) {
    const std::string key = word.substr(0, word.find('='));
    const std::string value = word.substr(word.find('=') + 1);
    if (key == "ops") {
      workload.ops = split(value, ',');
    } else if (key == "sequences") {
      workload.sequences = parse_sequences(value);
    } else if (key == "weights") {
      workload.weights = value;
    } else if (key == "cache") {
      if (value != "fp8" && value != "bf16") fail("cache is '{}'; use bf16 or fp8", value);
      workload.cache_type = value == "fp8" ? DType::kFloat8 : DType::kBFloat16;
    } else if (key == "contended") {
      workload.is_contended = value == "1";
    } else if (key == "shares_keys") {
      workload.shares_keys = value == "1";
    } else if (key == "gated") {
      workload.shape.is_gated = value == "1";
    } else if (key == "seconds") {
      workload.seconds = std::stod(value);
    } else if (key == "tuning") {
      setenv(kTuningVariable, value.c_str(), 1);
    } else if (sizes.contains(key)) {
      *sizes.at(key) = std::stoi(value);
    } else {
      fail("there is no setting '{}'", key);
    }
  }
  attention.latent.value_dim = attention.latent.key_dim;
  if (workload.ops.empty() || workload.sequences.empty()) fail("give ops= and sequences=");
  return workload;
}

/// The tuning, if it may change how weights are packed.
std::string packing_tuning() {
  const std::string tuning = environment_variable(kTuningVariable).value_or("");
  return tuning.find("portable") == std::string::npos ? "" : tuning;
}

struct Session {
  std::string tuning = packing_tuning();
  std::unique_ptr<Device> device = open_cuda_device();
  LayerBench bench{*device};
};

std::string answer(std::unique_ptr<Session>& session, const std::string& line) {
  if (line == "bandwidth") {
    return fmt::format(R"({{"bytes_per_second": {:.4e}}})", session->bench.bandwidth_ceiling());
  }
  const Workload workload = parse_workload(line);
  if (session->tuning != packing_tuning()) session = std::make_unique<Session>();
  const Measurement result = session->bench.measure(*open_cuda_device(), workload);
  return fmt::format(
      R"({{"microseconds": {:.3f}, "bytes": {:.0f}, "flops": {:.0f}, "chosen_experts": {:.3f}}})",
      result.seconds * 1e6, result.bytes, result.flops, result.chosen_experts);
}

void serve() {
  auto session = std::make_unique<Session>();
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << answer(session, line) << '\n';
    } catch (const std::exception& error) {
      std::cout << R"({"error": ")" << error.what() << "\"}\n";
    }
    std::cout.flush();
  }
}

}  // namespace
}  // namespace sailfin::bench

int main() {
  try {
    sailfin::bench::serve();
  } catch (const std::exception& error) {
    std::cerr << "op_bench: " << error.what() << '\n';
    return 1;
  }
}
