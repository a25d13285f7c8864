// GPTQ, with p fields in a word:
//
//     qweight  I32 [columns / p][rows]   packed along the columns
//     qzeros   I32 [groups][rows / p]    packed along the rows; version 1 stores each less one
//     scales       [groups][rows]
//     g_idx    I32 [columns]             each column's group

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <vector>

#include "checkpoint/quant/formats/integers.h"
#include "checkpoint/quant/formats/scales.h"
#include "checkpoint/quant/formats/settings.h"
#include "core/parallel.h"
#include "ops/quantization.h"

namespace sailfin {
namespace {

Scheme with_settings(Scheme scheme, const Config& settings) {
  scheme = with_integer_settings(scheme, settings);
  scheme.has_zero_points = !settings.flag("sym").value_or(!scheme.has_zero_points);
  scheme.has_act_order =
      settings.flag("desc_act").value_or(scheme.has_act_order) && scheme.group_size != 0;
  return scheme;
}

SchemeTable read_schemes(const Config& settings) {
  check_keys(settings, fmt::format("{} {}", kIntegerKeys,
                                   "backend checkpoint_format dynamic extra_config format "
                                   "is_marlin_format lm_head modules_in_block_to_quantize "
                                   "packing_format"));
  const Scheme base = {.coding = read_integer_coding(settings, "bits"),
                       .group_size = kDefaultGroup};
  return read_module_settings(settings, with_settings(base, settings), kIntegerKeys, with_settings);
}

bool read_is_version_1(const Config& settings) {
  if (settings.is_set("is_marlin_format")) {
    settings.refuse("is_marlin_format", "only the layouts gptq and gptq_v2 are supported");
  }
  const auto layout = settings.one_of("checkpoint_format", {"gptq", "gptq_v2"});
  const auto other = settings.one_of("format", {"gptq", "gptq_v2"});
  // transformers would go by the one, and GPTQModel by the other.
  if (layout && other && layout != other) {
    settings.refuse("format", "checkpoint_format names another layout; remove the wrong one");
  }
  // auto-round stores the zero points as they are unless it packs for AutoGPTQ.
  const auto packing = settings.text("packing_format");
  return layout != "gptq_v2" && other != "gptq_v2" && packing != "auto_round" &&
         packing != "auto_round:gptqmodel";
}

/// Transposes the words, by way of a tile that stays in the first-level cache.
void read_codes(TensorReader& reader, const Part& part) {
  constexpr std::int64_t kSide = 64;
  constexpr std::size_t kWord = sizeof(std::uint32_t);
  const std::string name = part.module + ".qweight";
  const Range words = kept_words(part, name);
  const KeptRows& rows = part.kept_rows;
  const StoredTensor& tensor = reader.take(
      name, {"I32"}, {{part.columns / fields_per_word(part.scheme.coding), part.rows}}, words);
  for_ranges_in_parallel(rows.size(), kSide, [&](std::int64_t first_row, std::int64_t end_row) {
    std::array<std::array<std::uint32_t, kSide>, kSide> tile;
    for (std::int64_t first_word = 0; first_word < words.count; first_word += kSide) {
      const std::int64_t count = std::min(kSide, words.count - first_word);
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t line = (words.first + first_word + i) * part.rows;
        if (rows.order.empty()) {
          std::memcpy(tile[i].data(), &tensor.bytes[(line + rows[first_row]) * kWord],
                      (end_row - first_row) * kWord);
          continue;
        }
        for (std::int64_t row = first_row; row < end_row; ++row) {
          tile[i][row - first_row] = word_at(tensor, line + rows[row]);
        }
      }
      for (std::int64_t row = first_row; row < end_row; ++row) {
        std::uint8_t* target = &part.codes[(row * words.count + first_word) * kWord];
        for (std::int64_t i = 0; i < count; ++i) {
          std::memcpy(target + i * kWord, &tile[i][row - first_row], kWord);
        }
      }
    }
  });
}

class Gptq final : public Format {
 public:
  explicit Gptq(const Config& settings)
      : schemes_(read_schemes(settings)),
        is_version_1_(read_is_version_1(settings)),
        quantizes_head_(settings.flag("lm_head").value_or(schemes_.names("lm_head"))),
        listed_modules_(settings.all_texts("modules_in_block_to_quantize")) {}

  std::string_view name() const override { return "gptq"; }
  std::optional<Scheme> scheme_of(const std::string& module) const override {
    return schemes_(module);
  }

  bool ignores(const std::string& module) const override {
    if (module == "lm_head") return !quantizes_head_;
    const auto names_it = [&](const std::string& suffix) { return module.ends_with(suffix); };
    return !listed_modules_.empty() && std::ranges::none_of(listed_modules_, names_it);
  }

  void read(TensorReader& reader, Part& part) const override {
    read_codes(reader, part);
    part.weight.scales = read_transposed_scales(reader, part.module + ".scales", part);
    read_zero_points(reader, part);
  }

  std::vector<std::int32_t> column_order(TensorReader& reader, const std::string& module,
                                         std::int64_t columns,
                                         const Scheme& scheme) const override {
    return read_column_order(reader, module + ".g_idx", columns, scheme);
  }

 private:
  void read_zero_points(TensorReader& reader, Part& part) const {
    const std::string name = part.module + ".qzeros";
    const Coding coding = part.scheme.coding;
    const int fields = fields_per_word(coding);
    const Range groups = part.kept_groups();
    const std::int64_t words = ceil_div(part.rows, fields);
    const StoredTensor& tensor =
        reader.take(name, {"I32"}, {{part.stored_groups(), words}}, groups);
    std::vector<std::uint8_t> zeros(part.kept_rows.size() * groups.count);
    for (std::int64_t row = 0; row < part.kept_rows.size(); ++row) {
      const std::int64_t word = groups.first * words + part.kept_rows[row] / fields;
      const int field = part.kept_rows[row] % fields;
      for (std::int64_t group = 0; group < groups.count; ++group) {
        const std::uint8_t stored = field_of(word_at(tensor, group * words + word), field, coding);
        zeros[row * groups.count + group] = field_of(stored + (is_version_1_ ? 1 : 0), 0, coding);
      }
    }
    if (part.scheme.has_zero_points || zeros.empty()) {
      part.weight.zero_points = std::move(zeros);
      return;
    }
    // Symmetric files mean the middle, even those that name the wrong version.
    const int middle = default_zero_point(coding);
    const bool means_middle = zeros[0] == middle || zeros[0] == middle + (is_version_1_ ? 1 : -1);
    if (!means_middle || std::ranges::count(zeros, zeros[0]) != std::ssize(zeros)) {
      reader.refuse(name, "has zero points off the middle, but the config says that sym is true");
    }
  }

  SchemeTable schemes_;
  bool is_version_1_;
  bool quantizes_head_;
  std::vector<std::string> listed_modules_;
};

}  // namespace

std::unique_ptr<Format> read_gptq_format(const Config& settings) {
  return std::make_unique<Gptq>(settings);
}

}  // namespace sailfin
