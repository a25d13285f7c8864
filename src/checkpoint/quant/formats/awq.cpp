// AWQ's "gemm" layout. Both tensors of words are packed along the rows, in a shuffled order.
//
//     qweight  I32 [columns][rows / 8]
//     qzeros   I32 [groups][rows / 8]
//     scales       [groups][rows]

#include <algorithm>
#include <array>
#include <vector>

#include "checkpoint/quant/formats/integers.h"
#include "checkpoint/quant/formats/scales.h"
#include "checkpoint/quant/formats/settings.h"
#include "checkpoint/sharding/sharding.h"
#include "core/error.h"
#include "core/parallel.h"

namespace sailfin {
namespace {

constexpr int kFields = 8;
constexpr std::array<int, kFields> kRowOfField = {0, 2, 4, 6, 1, 3, 5, 7};

/// The words of a cache line, in each of eight columns.
constexpr std::int64_t kLineWords = 16;
using Lines = std::array<std::array<std::uint32_t, kLineWords>, kFields>;

/// Swaps the off-diagonal squares of side kSide in each 8 x 8 matrix of nibbles.
template <int kSide, std::uint32_t kLowFields>
void swap_squares(Lines& lines) {
#pragma GCC unroll 8
  for (int line = 0; line < kFields; ++line) {
    if ((line & kSide) != 0) continue;
    for (int i = 0; i < kLineWords; ++i) {
      const std::uint32_t change =
          ((lines[line][i] >> (4 * kSide)) ^ lines[line | kSide][i]) & kLowFields;
      lines[line][i] ^= change << (4 * kSide);
      lines[line | kSide][i] ^= change;
    }
  }
}

void transpose_nibbles(Lines& lines) {
  swap_squares<4, 0x0000'FFFF>(lines);
  swap_squares<2, 0x00FF'00FF>(lines);
  swap_squares<1, 0x0F0F'0F0F>(lines);
}

/// The words of a line that hold the kept rows.
Range kept_octets(const Part& part) {
  const Range rows = widened(part.kept_rows.extent(), kFields, part.rows);
  return {rows.first / kFields, rows.count / kFields};
}

/// For each row of the module, its place among the kept ones, or -1.
std::vector<std::int64_t> places_of_rows(const Part& part) {
  std::vector<std::int64_t> places(part.rows, -1);
  for (std::int64_t i = 0; i < part.kept_rows.size(); ++i) places[part.kept_rows[i]] = i;
  return places;
}

/// Goes by way of a tile that stays in the first-level cache.
void read_codes(TensorReader& reader, const Part& part) {
  constexpr std::int64_t kTileWords = 32;
  constexpr std::size_t kWord = sizeof(std::uint32_t);
  const std::string name = part.module + ".qweight";
  const Range words = kept_words(part, name);
  const std::vector<std::int64_t> places = places_of_rows(part);
  const Range octets = kept_octets(part);
  const std::int64_t line_words = part.rows / kFields;
  const StoredTensor& tensor =
      reader.take(name, {"I32"}, {{part.columns, line_words}}, part.kept_columns);
  for_ranges_in_parallel(octets.count, kLineWords, [&](std::int64_t first, std::int64_t end) {
    std::array<Lines, kTileWords> tile = {};
    for (std::int64_t first_word = 0; first_word < words.count; first_word += kTileWords) {
      const std::int64_t count = std::min(kTileWords, words.count - first_word);
      for (std::int64_t i = 0; i < count * kFields; ++i) {
        const std::int64_t column = (words.first + first_word) * kFields + i;
        std::memcpy(tile[i / kFields][i % kFields].data(),
                    &tensor.bytes[(column * line_words + octets.first + first) * kWord],
                    (end - first) * kWord);
      }
      std::for_each_n(tile.begin(), count, transpose_nibbles);
      for (std::int64_t octet = first; octet < end; ++octet) {
        for (int field = 0; field < kFields; ++field) {
          const std::int64_t row = places[(octets.first + octet) * kFields + kRowOfField[field]];
          if (row < 0) continue;
          std::uint8_t* target = &part.codes[(row * words.count + first_word) * kWord];
          for (std::int64_t i = 0; i < count; ++i) {
            std::memcpy(target + i * kWord, &tile[i][field][octet - first], kWord);
          }
        }
      }
    }
  });
}

std::vector<std::uint8_t> read_zero_points(TensorReader& reader, const Part& part) {
  const Range groups = part.kept_groups();
  const std::vector<std::int64_t> places = places_of_rows(part);
  const Range octets = kept_octets(part);
  const std::int64_t line_words = part.rows / kFields;
  const StoredTensor& tensor =
      reader.take(part.module + ".qzeros", {"I32"}, {{part.stored_groups(), line_words}}, groups);
  std::vector<std::uint8_t> zeros(part.kept_rows.size() * groups.count);
  for (std::int64_t octet = octets.first; octet < octets.end(); ++octet) {
    for (std::int64_t group = 0; group < groups.count; ++group) {
      const std::uint32_t word = word_at(tensor, (groups.first + group) * line_words + octet);
      for (int field = 0; field < kFields; ++field) {
        const std::int64_t row = places[octet * kFields + kRowOfField[field]];
        if (row < 0) continue;
        zeros[row * groups.count + group] = field_of(word, field, Coding::kInt4);
      }
    }
  }
  return zeros;
}

Scheme with_settings(Scheme scheme, const Config& settings) {
  for (const char* key : {"bits", "w_bit"}) {
    if (settings.integer(key).value_or(4) != 4) settings.refuse(key, "only 4 is supported for AWQ");
  }
  scheme = with_integer_settings(scheme, settings);
  if (settings.has("q_group_size")) scheme.group_size = read_group_size(settings, "q_group_size");
  return scheme;
}

void check_layout(const Config& settings) {
  for (const char* key : {"version", "format", "checkpoint_format"}) settings.one_of(key, {"gemm"});
  if (settings.text("backend") == "llm-awq") {
    settings.refuse("backend", "only the layout gemm is supported");
  }
  // Only Quark writes this key.
  if (settings.one_of("pack_method", {"reorder"}) && settings.flag("zero_point") == false) {
    settings.refuse("zero_point", "Quark then packs signed integers, which are not supported");
  }
}

/// A symmetric checkpoint stores zero points too, all in the middle.
SchemeTable read_schemes(const Config& settings) {
  check_keys(settings, fmt::format("{} {}", kIntegerKeys,
                                   "backend checkpoint_format dynamic extra_config format lm_head "
                                   "modules_in_block_to_quantize modules_to_not_convert "
                                   "pack_method packing_format q_group_size version w_bit "
                                   "zero_point"));
  check_layout(settings);
  const Scheme base = {.group_size = kDefaultGroup, .has_zero_points = true};
  return read_module_settings(settings, with_settings(base, settings), kIntegerKeys, with_settings);
}

class Awq final : public Format {
 public:
  explicit Awq(const Config& settings)
      : schemes_(read_schemes(settings)), ignored_(settings.all_texts("modules_to_not_convert")) {
    if (!settings.flag("lm_head").value_or(schemes_.names("lm_head"))) {
      ignored_.emplace_back("lm_head");
    }
  }

  std::string_view name() const override { return "awq"; }
  std::optional<Scheme> scheme_of(const std::string& module) const override {
    return schemes_(module);
  }

  bool ignores(const std::string& module) const override {
    return std::ranges::any_of(
        ignored_, [&](const std::string& text) { return module.find(text) != std::string::npos; });
  }

  void read(TensorReader& reader, Part& part) const override {
    if (part.rows % kFields != 0) {
      fail("tensor {}.qweight stands for {} outputs, but only multiples of {} are supported",
           part.module, part.rows, kFields);
    }
    read_codes(reader, part);
    part.weight.scales = read_transposed_scales(reader, part.module + ".scales", part);
    part.weight.zero_points = read_zero_points(reader, part);
  }

 private:
  SchemeTable schemes_;
  std::vector<std::string> ignored_;
};

}  // namespace

std::unique_ptr<Format> read_awq_format(const Config& settings) {
  return std::make_unique<Awq>(settings);
}

}  // namespace sailfin
