// share_probe FOLDER LOAD_FORMAT [ONLINE_CONFIG] < JOBS
//
// A job is a request, or a gated pair of them and its share. The first line of the output has the
// fingerprint. For each weight there follow a line of JSON and, unless it is a dummy, its values in
// float32.

#include <nlohmann/json.hpp>

#include <iostream>

#include "checkpoint/quant/formats/format.h"
#include "checkpoint/quant/online_source.h"
#include "checkpoint/sharding/sharding.h"
#include "core/json.h"
#include "ops/quantization.h"

namespace sailfin {
namespace {

std::optional<Range> range_in(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return std::nullopt;
  return Range{object[key][0], object[key][1]};
}

WeightRequest request_of(const Json& job) {
  WeightRequest request = {.name = job["modules"][0]["name"],
                           .columns = job["columns"],
                           .column_share = range_in(job, "column_share"),
                           .has_bias = job.value("has_bias", false)};
  for (const Json& module : job["modules"]) {
    request.modules.push_back({module["name"], module["rows"], range_in(module, "share")});
  }
  if (job.contains("stacked")) {
    request.stacked = {job["stacked"][0], job["stacked"][1], job["stacked"][2]};
  }
  return request;
}

std::vector<float> values_of(const WeightSource& source) {
  const bool is_dummy =
      source.quantized ? !source.quantized->codes : source.parts[0].data == nullptr;
  if (is_dummy) return {};
  std::vector<float> values(source.rows() * source.columns, NAN);
  std::int64_t row = 0;
  for (const WeightPart& part : source.parts) {
    if (!source.quantized) {
      convert(part.data, part.type, &values[row * source.columns], DType::kFloat32,
              part.rows * source.columns);
    }
    row += part.rows;
  }
  while (source.quantized && row-- > 0) {
    dequantize_row(*source.quantized, row,
                   std::span(&values[row * source.columns], source.columns));
  }
  return values;
}

void print_weight(TensorSource& tensors, const WeightRequest& request) {
  const WeightSource source = tensors.read_weight(request);
  const std::vector<float> values = values_of(source);
  const QuantizedWeight weight = source.quantized.value_or(QuantizedWeight());
  bool has_unread = false;
  for (const Module& module : request.modules) has_unread |= tensors.skip(module.name);
  const Json header = {{"shape", {source.rows(), source.columns}},
                       {"count", values.size()},
                       {"bias", source.bias},
                       {"code_columns", source.code_columns()},
                       {"group_size", weight.group_size},
                       {"is_permuted", !weight.permutation.empty()},
                       {"seed", source.random_seed},
                       {"bound", source.random_bound},
                       {"has_unread", has_unread}};
  std::cout << header << '\n';
  std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(float));
}

void run(std::span<char*> args) {
  auto tensors = open_tensor_source(args[1], parse_load_format(args[2]),
                                    read_format(args[1], read_config(args[1], "")));
  if (args.size() > 3) {
    tensors = create_online_source(std::move(tensors), parse_online_config(args[3]));
  }
  std::cout << tensors->fingerprint() << '\n';
  for (const Json& job : Json::parse(std::cin)) {
    if (!job.contains("down")) {
      print_weight(*tensors, request_of(job));
      continue;
    }
    WeightRequest gate_up = request_of(job["gate_up"]);
    WeightRequest down = request_of(job["down"]);
    if (const auto share = range_in(job, "share")) divide_gated_pair(gate_up, down, *share);
    print_weight(*tensors, gate_up);
    print_weight(*tensors, down);
  }
}

}  // namespace
}  // namespace sailfin

int main(int argc, char** argv) try {
  sailfin::run(std::span(argv, argc));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
