// The methods "fp8", "mxfp8" and "fbgemm_fp8". GPTQModel writes a dialect of the first, whose
// scales divide and whose inputs stay as they are.

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "checkpoint/quant/formats/floats.h"
#include "checkpoint/quant/formats/settings.h"

namespace sailfin {
namespace {

/// What GPTQModel and auto-round may set for a whole model, or for a module. The tensors' types and
/// shapes are checked against the block size alone, which the others repeat.
constexpr std::string_view kModuleKeys =
    "act_bits act_data_type act_dynamic act_group_size act_sym bits checkpoint_format data_type "
    "desc_act fmt format group_size pack_dtype sym weight_block_size weight_scale_method "
    "weight_scale_semantics";
constexpr std::string_view kModelKeys =
    "act_per_tensor activation_scheme dynamic expert_dtype extra_config ignored_layers "
    "kv_cache_scheme lm_head modules_to_convert modules_to_not_convert packing_format scale_fmt "
    "store_dtype weight_per_tensor";

bool is_gptqmodel_dialect(const Config& settings) {
  return settings.has("weight_scale_semantics") || settings.has("weight_scale_method");
}

Scheme with_settings(Scheme scheme, const Config& settings) {
  for (const char* key : {"fmt", "format", "checkpoint_format"}) {
    settings.one_of(key, {"e4m3", "float8_e4m3fn", "fp8"});
  }
  if (settings.integer("bits").value_or(8) != 8) settings.refuse("bits", "FP8 has 8");
  settings.one_of("weight_scale_semantics", {"inverse"});
  const auto method = settings.one_of("weight_scale_method", {"tensor", "row", "block"});
  if (settings.has("weight_block_size")) {
    const Scheme blocks = read_fp8_blocks(settings, "weight_block_size");
    scheme.block_rows = blocks.block_rows;
    scheme.group_size = blocks.group_size;
  } else if (method == "block" && scheme.group_size == 0) {
    settings.refuse("weight_block_size", "weight_scale_method is block");
  } else if (method && method != "block") {
    scheme.block_rows = 1;
    scheme.group_size = 0;
  }
  return scheme;
}

InputScheme read_input(const Config& settings, const Scheme& weights) {
  constexpr std::string_view kKey = "activation_scheme";
  if (const auto inputs = settings.one_of(kKey, {"static", "dynamic"})) {
    if (inputs == "static") return InputScheme::kFp8Static;
  } else if (is_gptqmodel_dialect(settings) || settings.mentions(kKey)) {
    // Quark writes a null for inputs that it leaves alone.
    return InputScheme::kNone;
  }
  return dynamic_fp8(weights.block_rows, weights.group_size).input;
}

SchemeTable read_schemes(const Config& settings, bool is_mx) {
  check_keys(settings, fmt::format("{} {}", kModuleKeys, kModelKeys));
  settings.one_of("scale_fmt", {"float", "ue8m0"});
  for (const char* key : {"expert_dtype", "store_dtype"}) settings.one_of(key, {"fp8"});
  Scheme base = with_settings(dynamic_fp8(1, is_mx ? kMxGroup : 0), settings);
  base.input = read_input(settings, base);
  return read_module_settings(settings, base, kModuleKeys, [&](Scheme scheme, const Config& own) {
    if (is_gptqmodel_dialect(own) && !is_gptqmodel_dialect(settings)) {
      settings.refuse("weight_scale_semantics", "some modules say that their scales divide");
    }
    return with_settings(scheme, own);
  });
}

class Fp8 final : public Format {
 public:
  Fp8(std::string_view name, const Config& settings, SchemeTable schemes)
      : name_(name),
        schemes_(std::move(schemes)),
        layout_{.scales_divide = is_gptqmodel_dialect(settings)} {
    if (!settings.is_set("lm_head")) ignored_.push_back(exact_name("lm_head"));
    for (const char* key : {"ignored_layers", "modules_to_not_convert"}) {
      for (const std::string& entry : settings.all_texts(key)) {
        ignored_.push_back(name_or_parent(entry));
      }
    }
  }

  std::string_view name() const override { return name_; }
  std::optional<Scheme> scheme_of(const std::string& module) const override {
    return schemes_(module);
  }

  bool ignores(const std::string& module) const override {
    return std::ranges::any_of(ignored_, [&](const auto& matches) { return matches(module); });
  }

  void read(TensorReader& reader, Part& part) const override {
    read_float_part(reader, part, layout_);
  }

 private:
  std::string_view name_;
  SchemeTable schemes_;
  FloatLayout layout_;
  std::vector<NamePattern> ignored_;
};

}  // namespace

std::unique_ptr<Format> read_fp8_format(const Config& settings) {
  return std::make_unique<Fp8>("fp8", settings, read_schemes(settings, /*is_mx=*/false));
}

std::unique_ptr<Format> read_mxfp8_format(const Config& settings) {
  return std::make_unique<Fp8>("mxfp8", settings, read_schemes(settings, /*is_mx=*/true));
}

std::unique_ptr<Format> read_fbgemm_format(const Config& settings) {
  check_keys(settings, "activation_scale_ub modules_to_not_convert");
  // That bound keeps an outlier from spoiling the rounding of a token. Unrounded inputs need none.
  return std::make_unique<Fp8>("fbgemm_fp8", settings,
                               SchemeTable(Scheme{.coding = Coding::kE4M3}));
}

}  // namespace sailfin
