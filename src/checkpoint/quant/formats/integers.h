#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/quant/formats/format.h"

// What the formats share that pack integers into 32-bit words, the first in the lowest bits.

namespace sailfin {

/// What transformers assumes where the settings of GPTQ or AWQ are silent.
inline constexpr std::int64_t kDefaultGroup = 128;

Coding read_integer_coding(const Config& settings, std::string_view key);
/// As Scheme::group_size, from a setting where -1 means all columns.
std::int64_t read_group_size(const Config& settings, std::string_view key);

/// What GPTQModel and auto-round may set for a whole model in words of integers, or for a module.
inline constexpr std::string_view kIntegerKeys =
    "act_bits act_data_type act_dynamic act_group_size act_sym bits data_type desc_act group_size "
    "pack_dtype sym";
/// Changes the scheme's coding and groups wherever those settings speak.
Scheme with_integer_settings(Scheme scheme, const Config& settings);

constexpr int fields_per_word(Coding coding) { return 32 / bits_of(coding); }

/// The words that the part keeps of a row. Throws Error, naming the tensor, if a row's last word is
/// not full.
Range kept_words(const Part& part, const std::string& name);

inline std::uint32_t word_at(const StoredTensor& tensor, std::int64_t index) {
  std::uint32_t word = 0;
  std::memcpy(&word, &tensor.bytes[index * sizeof(word)], sizeof(word));
  return word;
}

constexpr std::uint8_t field_of(std::uint32_t word, int field, Coding coding) {
  return word >> (field * bits_of(coding)) & ((1 << bits_of(coding)) - 1);
}

/// Format::column_order, from the tensor that has each column's group. Without act-order the tensor
/// may be missing.
std::vector<std::int32_t> read_column_order(TensorReader& reader, const std::string& name,
                                            std::int64_t columns, const Scheme& scheme);

}  // namespace sailfin
