// GPTQ, with p fields in a word:
//
//     qweight  I32 [columns / p][rows]   packed along the columns
//     qzeros   I32 [groups][rows / p]    packed along the rows; version 1 stores each less one
//     scales       [groups][rows]
//     g_idx    I32 [columns]             each column's group

#include <algorithm>
#include <array>
#include <vector>

#include "checkpoint/formats/integers.h"
#include "checkpoint/formats/scales.h"
#include "checkpoint/name_pattern.h"
#include "core/parallel.h"
#include "ops/quantization.h"

namespace sailfin {
namespace {

/// Changes the scheme wherever the settings speak.
Scheme with_settings(Scheme scheme, const Config& settings) {
  if (settings.has("bits")) scheme.coding = read_integer_coding(settings, "bits");
  if (settings.has("group_size")) scheme.group_size = read_group_size(settings, "group_size");
  scheme.has_zero_points = !settings.flag("sym").value_or(!scheme.has_zero_points);
  scheme.has_act_order =
      settings.flag("desc_act").value_or(scheme.has_act_order) && scheme.group_size != 0;
  return scheme;
}

bool read_is_version_1(const Config& settings) {
  if (settings.is_set("is_marlin_format")) {
    settings.refuse("is_marlin_format", "only the layouts gptq and gptq_v2 are supported");
  }
  const char* key = settings.has("checkpoint_format") ? "checkpoint_format" : "format";
  const std::string layout = settings.text(key).value_or("gptq");
  if (layout != "gptq" && layout != "gptq_v2") {
    settings.refuse(key, "only gptq and gptq_v2 are supported");
  }
  return layout == "gptq";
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
      : scheme_(with_settings({.coding = read_integer_coding(settings, "bits"),
                               .group_size = read_group_size(settings, "group_size")},
                              settings)),
        is_version_1_(read_is_version_1(settings)),
        quantizes_head_(settings.flag("lm_head").value_or(false)),
        listed_modules_(settings.all_texts("modules_in_block_to_quantize")) {
    // Both change the model in ways that leave no tensor in its files.
    for (const char* key : {"rotation", "adapter"}) {
      if (settings.is_set(key)) settings.refuse(key, "only plain GPTQ is supported");
    }
    const std::optional<Config> dynamic = settings.section("dynamic");
    if (!dynamic) return;
    for (const std::string& key : dynamic->keys()) {
      const bool excludes = key.starts_with("-:");
      const std::optional<Config> changes = dynamic->section(key);
      rules_.push_back({regex_at_start(excludes || key.starts_with("+:") ? key.substr(2) : key),
                        changes ? with_settings(scheme_, *changes) : scheme_, excludes});
    }
  }

  std::string_view name() const override { return "gptq"; }

  std::optional<Scheme> scheme_of(const std::string& module) const override {
    const Rule* rule = rule_for(module);
    return rule != nullptr ? rule->scheme : scheme_;
  }

  bool ignores(const std::string& module) const override {
    const Rule* rule = rule_for(module);
    if (rule != nullptr && rule->excludes) return true;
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
  /// An entry of GPTQModel's `dynamic`.
  struct Rule {
    NamePattern matches;
    Scheme scheme;
    bool excludes = false;
  };

  const Rule* rule_for(const std::string& module) const {
    const auto rule =
        std::ranges::find_if(rules_, [&](const Rule& r) { return r.matches(module); });
    return rule == rules_.end() ? nullptr : &*rule;
  }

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
    if (part.scheme.has_zero_points) {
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

  Scheme scheme_;
  bool is_version_1_;
  bool quantizes_head_;
  std::vector<std::string> listed_modules_;
  std::vector<Rule> rules_;
};

}  // namespace

std::unique_ptr<Format> read_gptq_format(const Config& settings) {
  return std::make_unique<Gptq>(settings);
}

}  // namespace sailfin
