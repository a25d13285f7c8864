// compressed-tensors. It stores floats as other formats do, and integers with p fields in a word:
//
//     weight_packed      I32 [rows][columns / p]   each value plus half of the range
//     weight_scale           [rows][groups]
//     weight_zero_point  I32 [rows / p][groups]    packed along the rows, and only if asymmetric
//     weight_g_idx       I32 [columns]             only with act-order by groups

#include <algorithm>
#include <tuple>
#include <vector>

#include "checkpoint/quant/formats/floats.h"
#include "checkpoint/quant/formats/integers.h"
#include "checkpoint/quant/formats/scales.h"
#include "checkpoint/quant/formats/settings.h"
#include "core/parallel.h"

namespace sailfin {
namespace {

std::string read_strategy(const Config& weights) {
  const std::int64_t group_size = weights.integer("group_size").value_or(-1);
  return weights.text("strategy").value_or(group_size > 0 ? "group" : "channel");
}

bool is_symmetric(const Config& values) { return values.flag("symmetric").value_or(true); }

std::optional<Scheme> fp4_scheme_of(const Config& values) {
  if (values.text("type") != "float" || values.integer("num_bits") != 4 || !is_symmetric(values)) {
    return std::nullopt;
  }
  const std::string strategy = values.text("strategy").value_or("group");
  const std::optional<std::int64_t> size = values.integer("group_size");
  if (strategy == "group" && size == kMxGroup) return kMxfp4;
  if (strategy == "tensor_group" && size == kNvfp4Group) return kNvfp4;
  return std::nullopt;
}

Scheme read_integer_scheme(const Config& group, const Config& weights) {
  if (group.is_set("input_activations")) {
    group.refuse("input_activations",
                 "integer weights are supported only with 16-bit inputs, as in W4A16 and W8A16");
  }
  const std::string strategy = read_strategy(weights);
  if (strategy != "group" && strategy != "channel") {
    weights.refuse("strategy", "only group and channel are supported for integers");
  }
  bool has_act_order = weights.is_set("actorder");
  if (weights.is_text("actorder")) {
    // The first two leave no trace in the files.
    const auto order = weights.one_of("actorder", {"weight", "static", "group", "dynamic"});
    has_act_order = order == "group" || order == "dynamic";
  }
  return {.coding = read_integer_coding(weights, "num_bits"),
          .group_size = strategy == "group" ? read_group_size(weights, "group_size") : 0,
          .has_zero_points = !is_symmetric(weights),
          .has_act_order = has_act_order && strategy == "group"};
}

Scheme read_float_scheme(const Config& group, const Config& weights) {
  const std::optional<Config> inputs = group.section("input_activations");
  const std::optional<Scheme> fp4 = fp4_scheme_of(weights);
  if (inputs && fp4 && fp4 == fp4_scheme_of(*inputs)) {
    check_values(*inputs);
  } else if (inputs) {
    check_fp8_values(*inputs);
  }
  if (fp4) return *fp4;
  check_fp8_values(weights);
  const std::string strategy = read_strategy(weights);
  Scheme scheme = dynamic_fp8();
  if (strategy == "block") {
    scheme = read_fp8_blocks(weights, "block_structure");
  } else if (strategy == "group" && weights.integer("group_size") == kMxGroup) {
    scheme = dynamic_fp8(1, kMxGroup);
  } else if (strategy != "tensor" && strategy != "channel") {
    weights.refuse("strategy", "FP8 is supported by tensor, channel, block, and group of 32");
  }
  if (!inputs) {
    scheme.input = InputScheme::kNone;
  } else if (!inputs->is_set("dynamic")) {
    inputs->one_of("strategy", {"tensor"});
    scheme.input = InputScheme::kFp8Static;
  }
  return scheme;
}

/// A group's own `format` wins over that of the `settings`.
void check_format(const Config& settings, const Config& group, const Scheme& scheme) {
  const Config& owner = group.has("format") ? group : settings;
  // The default says nothing, where the status does.
  if (owner.text("format") == "dense" && settings.text("quantization_status") == "compressed") {
    return;
  }
  if (owner.text("format") == "mixed-precision") return;
  if (is_integer(scheme.coding)) {
    owner.one_of("format", {"pack-quantized"});
  } else if (scheme.coding == Coding::kE2M1) {
    owner.one_of("format", {scheme == kMxfp4 ? "mxfp4-pack-quantized" : "nvfp4-pack-quantized"});
  } else {
    owner.one_of("format",
                 {"float-quantized", "mxfp8-quantized", "naive-quantized", "int-quantized"});
  }
}

std::optional<Scheme> read_scheme(const Config& settings, const Config& group) {
  group.refuse_other_keys({"format input_activations output_activations targets weights"});
  if (group.is_set("output_activations")) {
    group.refuse("output_activations", "a layer's outputs cannot be rounded");
  }
  const std::optional<Config> weights = group.section("weights");
  // Such a group has scales for attention, which cache_scales.cpp finds by name.
  if (!weights) return std::nullopt;
  check_values(*weights);
  if (weights->is_set("dynamic")) weights->refuse("dynamic", "weights must come with their scales");
  const Scheme scheme = weights->one_of("type", {"int", "float"}).value_or("int") == "int"
                            ? read_integer_scheme(group, *weights)
                            : read_float_scheme(group, *weights);
  check_format(settings, group, scheme);
  return scheme;
}

void check_settings(const Config& settings) {
  check_keys(settings,
             "config_groups format fp8_dtype_flavor global_compression_ratio ignore "
             "kv_cache_scheme quantization_status sparsity_config transform_config version");
  if (settings.is_set("transform_config")) {
    settings.refuse("transform_config", "transforms are not supported");
  }
  if (const std::optional<Config> sparsity = settings.section("sparsity_config")) {
    sparsity->one_of("format", {"dense"});
    sparsity->refuse_other_keys(
        {"format global_sparsity ignore registry_requires_subclass sparsity_structure targets"});
  }
  if (const std::optional<Config> cache = settings.section("kv_cache_scheme")) {
    check_fp8_values(*cache);
  }
}

NamePattern pattern_of(const std::string& entry) {
  if (entry == "Linear") return glob("*");
  return entry.starts_with("re:") ? regex_at_start(entry.substr(3)) : exact_name(entry);
}

void read_codes(TensorReader& reader, const Part& part) {
  constexpr std::int64_t kBandRows = 64;
  const std::int64_t words = ceil_div(part.columns, fields_per_word(part.scheme.coding));
  const KeptRows& rows = part.kept_rows;
  const Range bytes = part.kept_bytes();
  const StoredTensor& tensor =
      reader.take(part.module + ".weight_packed", {"I32"}, {{part.rows, words}}, rows.extent());
  for_ranges_in_parallel(rows.size(), kBandRows, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t row = first; row < end; ++row) {
      std::memcpy(&part.codes[row * bytes.count],
                  &tensor.bytes[rows[row] * words * sizeof(std::uint32_t) + bytes.first],
                  bytes.count);
    }
  });
}

std::vector<std::uint8_t> read_zero_points(TensorReader& reader, const Part& part) {
  const int fields = fields_per_word(part.scheme.coding);
  const std::int64_t stored_groups = part.stored_groups();
  const Range groups = part.kept_groups();
  const StoredTensor& tensor = reader.take(part.module + ".weight_zero_point", {"I32"},
                                           {{ceil_div(part.rows, fields), stored_groups}});
  std::vector<std::uint8_t> zeros(part.kept_rows.size() * groups.count);
  for (std::int64_t row = 0; row < part.kept_rows.size(); ++row) {
    const std::int64_t first_word = part.kept_rows[row] / fields * stored_groups + groups.first;
    const int field = part.kept_rows[row] % fields;
    for (std::int64_t group = 0; group < groups.count; ++group) {
      zeros[row * groups.count + group] =
          field_of(word_at(tensor, first_word + group), field, part.scheme.coding);
    }
  }
  return zeros;
}

void read_integer_part(TensorReader& reader, Part& part) {
  read_codes(reader, part);
  part.weight.scales = read_scales(reader, part.module + ".weight_scale", part);
  if (part.scheme.has_zero_points) part.weight.zero_points = read_zero_points(reader, part);
  // It only repeats what the model's config says.
  reader.skip(part.module + ".weight_shape");
}

class CompressedTensors final : public Format {
 public:
  explicit CompressedTensors(const Config& settings) {
    check_settings(settings);
    for (const std::string& entry : settings.all_texts("ignore")) {
      ignored_.push_back(pattern_of(entry));
    }
    // A checkpoint that has only scales for the cache has no groups.
    const std::optional<Config> groups = settings.section("config_groups");
    if (!groups) return;
    for (const std::string& key : groups->keys()) {
      const std::optional<Config> group = groups->section(key);
      if (!group) continue;
      const std::optional<Scheme> scheme = read_scheme(settings, *group);
      for (const std::string& entry : group->all_texts("targets")) {
        targets_.push_back({entry, pattern_of(entry), scheme});
      }
    }
    // The library's order: names, then regular expressions, then classes.
    std::ranges::sort(targets_, {}, [](const Target& target) {
      return std::tuple(target.entry == "Linear", target.entry.starts_with("re:"), target.entry);
    });
  }

  std::string_view name() const override { return "compressed-tensors"; }

  std::optional<Scheme> scheme_of(const std::string& module) const override {
    for (const Target& target : targets_) {
      if (target.matches(module)) return target.scheme;
    }
    return std::nullopt;
  }

  bool ignores(const std::string& module) const override {
    return std::ranges::any_of(ignored_, [&](const auto& matches) { return matches(module); });
  }

  void read(TensorReader& reader, Part& part) const override {
    if (is_integer(part.scheme.coding)) {
      read_integer_part(reader, part);
    } else {
      read_float_part(reader, part,
                      {.codes = part.scheme.coding == Coding::kE2M1 ? "weight_packed" : "weight",
                       .tensor_scale = "weight_global_scale",
                       .tensor_scale_divides = true,
                       .input_scale = "input_global_scale"});
    }
    // Old versions saved these for symmetric schemes too.
    reader.skip_if_zero(part.module + ".weight_zero_point");
    reader.skip_if_zero(part.module + ".input_zero_point");
  }

  std::vector<std::int32_t> column_order(TensorReader& reader, const std::string& module,
                                         std::int64_t columns,
                                         const Scheme& scheme) const override {
    if (!is_integer(scheme.coding)) return {};
    return read_column_order(reader, module + ".weight_g_idx", columns, scheme);
  }

 private:
  struct Target {
    std::string entry;
    NamePattern matches;
    std::optional<Scheme> scheme;
  };

  std::vector<Target> targets_;
  std::vector<NamePattern> ignored_;
};

}  // namespace

std::unique_ptr<Format> read_compressed_tensors_format(const Config& settings) {
  return std::make_unique<CompressedTensors>(settings);
}

}  // namespace sailfin
