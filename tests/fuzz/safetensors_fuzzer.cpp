// Parts: settings, a header, the tensors' bytes, and perhaps an index. The settings are a
// config.json that also says which share of the module "m" to read. A lone part is a whole file.
// If they have an "adapter", that is an adapter_config.json, and the tensors are the adapter's.
//
// So that mutations get past the first checks, the header may leave out offsets and give a size as
// "rows" or "columns/8", and the bytes are repeated to fill the tensors.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <string>

#include "checkpoint/lora/peft_adapter.h"
#include "checkpoint/lora/peft_files.h"
#include "checkpoint/quant/formats/format.h"
#include "checkpoint/sharding/sharding.h"
#include "checkpoint/tensors/safetensors.h"
#include "fuzz/harness.h"
#include "models/lora/packed_lora.h"

namespace sailfin::fuzz {
namespace {

constexpr int kMostWidth = 256;
constexpr double kMostBytes = 1 << 17;

double bytes_of_type(const std::string& type) {
  if (type.ends_with("64")) return 8;
  if (type.ends_with("32")) return 4;
  return type.ends_with("16") ? 2 : 1;
}

/// Fills in the entry, and returns where its bytes end.
std::size_t complete(Json& entry, std::size_t begin, const Config& settings) {
  if (!entry.is_object() || !entry["dtype"].is_string()) return begin;
  double bytes = bytes_of_type(entry["dtype"].get<std::string>());
  for (Json& size : entry["shape"]) {
    if (size.is_string()) {
      const auto formula = size.get<std::string>();
      const int whole = settings.required_count(formula[0] == 'r' ? "rows" : "columns", kMostWidth);
      const long divisor = std::strtol(&formula[formula.find('/') + 1], nullptr, 10);
      size = ceil_div(whole, std::clamp<long>(divisor, 1, kMostWidth));
    }
    if (size.is_number()) bytes *= size.get<double>();
  }
  const std::size_t end = begin + (bytes >= 0 && begin + bytes <= kMostBytes ? bytes : 0);
  if (!entry.contains("data_offsets")) entry["data_offsets"] = {begin, end};
  return end;
}

std::string file_of(const Input& input, const Config& settings) {
  Json header = parse_json(input[1], "the header");
  const std::string_view filler = input[2].empty() ? "<" : input[2];
  std::string data;
  for (Json& entry : header) {
    const std::size_t begin = data.size();
    const std::size_t end = complete(entry, begin, settings);
    // Each tensor may have a filler of its own, as a list of bytes.
    std::string own;
    if (entry.contains("fill")) {
      for (const Json& byte : entry["fill"]) own += byte.is_number_integer() ? byte.get<char>() : 0;
    }
    while (data.size() < end) data += own.empty() ? filler : own;
    data.resize(end);
  }
  const std::string text = header.dump();
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text + data;
}

void check_file(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  const std::span<const std::byte> whole = file.mapping.bytes();
  for (const auto& [name, tensor] : file.tensors) {
    expect(tensor.bytes.data() >= whole.data() &&
               tensor.bytes.data() + tensor.bytes.size() <= whole.data() + whole.size(),
           "a tensor lies within its file");
    if (!float_type_of(tensor)) continue;
    long double bytes = bytes_of_type(tensor.type);
    for (const std::int64_t size : tensor.shape) bytes *= size;
    expect(bytes == tensor.bytes.size(), "a tensor has the bytes that its shape calls for");
  }
}

WeightRequest request_of(const Config& settings) {
  constexpr int kMostRanks = 8;
  WeightRequest request = {.modules = {{"m", settings.required_count("rows", kMostWidth)}},
                           .columns = settings.required_count("columns", kMostWidth),
                           .has_bias = settings.is_set("has_bias")};
  const int ranks = settings.count("ranks", kMostRanks).value_or(1);
  const int rank = settings.count("rank").value_or(1) % ranks;
  if (settings.is_set("cuts_columns")) {
    request.column_share = share_of(request.columns, ranks, rank);
    request.has_sorted_input = settings.is_set("is_sorted");
  } else {
    request.modules[0].share = share_of(request.modules[0].rows, ranks, rank);
    if (settings.is_set("is_sorted")) request.sorted_for = "m";
  }
  if (settings.is_set("is_fused")) request.modules.push_back(request.modules[0]);
  request.stacked = StackedTensor{.tensor = settings.text("stack").value_or("stack"),
                                  .index = 1,
                                  .experts = 2,
                                  .is_interleaved = settings.is_set("is_interleaved")};
  return request;
}

/// A copy reads every byte, which ASan checks.
void touch(const void* data, std::size_t size) {
  static std::string copy;
  copy.assign(static_cast<const char*>(data), size);
}

void check_weight(const WeightSource& source, const WeightRequest& request) {
  const std::int64_t rows = request.kept_rows();
  expect(source.rows() == rows && source.columns == request.kept_columns().count,
         "a weight has the shape that was asked for");
  if (!source.quantized) {
    for (const WeightPart& part : source.parts) {
      touch(part.data, part.rows * source.columns * size_of(part.type));
    }
    return;
  }
  const QuantizedWeight& weight = *source.quantized;
  const std::int64_t row_bytes = weight.row_bytes(source.columns);
  for (std::int64_t row = 0; row < rows; ++row) touch(weight.codes.at(row * row_bytes), row_bytes);
  expect(std::ssize(weight.scales) == rows * weight.groups(source.columns) &&
             (weight.zero_points.empty() || weight.zero_points.size() == weight.scales.size()),
         "each group has a scale, and a zero point if any has");
  expect(std::ranges::all_of(weight.scales, [](float scale) { return std::isfinite(scale); }),
         "scales are finite");
  for (const std::int32_t column : weight.permutation) {
    expect(column >= kPaddingColumn && column < source.columns, "codes multiply the input");
  }
}

void check_adapter(const WeightRequest& request) {
  constexpr LoraLimits kLimits = {.slots = 1, .rank = 40};
  LoraLayout layout;
  layout.add(request);
  const PeftAdapter adapter(folder());
  adapter.digest();
  const PackedLora packed = pack_lora(adapter, {&layout, 1}, DType::kFloat16, kLimits.rank);
  const std::size_t slot_bytes =
      size_of(DType::kFloat16) * kLimits.slices() * layout.slice_values();
  for (const auto& piece : packed.pieces.front()) {
    expect(piece->offset + piece->bytes.size() <= slot_bytes, "an adapter fits its slot");
  }
}

}  // namespace

void run(const Input& input) {
  if (input.size() == 1) {
    set_file("model.safetensors", input[0]);
    return check_file(folder() / "model.safetensors");
  }
  const Config settings(parse_json(input[0], "the settings"), "the settings");
  const std::string file = file_of(input, settings);
  if (const std::optional<Config> adapter = settings.section("adapter")) {
    set_file(kAdapterConfigFile, adapter->dump());
    set_file(kAdapterWeightsFile, file);
    return check_adapter(request_of(settings));
  }
  const bool has_index = !input[3].empty();
  set_file("model.safetensors", has_index ? "" : file);
  set_file("shard", has_index ? file : "");
  set_file("model.safetensors.index.json", input[3]);
  check_file(folder() / (has_index ? "shard" : "model.safetensors"));

  const auto source =
      open_tensor_source(folder(), LoadFormat::kSafetensors, read_format(folder(), settings));
  source->fingerprint();
  source->differ("m", "n");
  const WeightRequest request = request_of(settings);
  check_weight(source->read_weight(request), request);
  source->read_cache_scales("m", DType::kFloat8);
  source->finish();
}

}  // namespace sailfin::fuzz
