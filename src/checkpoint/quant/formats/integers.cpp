#include "checkpoint/quant/formats/integers.h"

#include <algorithm>

#include "core/error.h"

namespace sailfin {

Coding read_integer_coding(const Config& settings, std::string_view key) {
  const std::optional<std::int64_t> bits = settings.integer(key);
  if (bits != 4 && bits != 8) settings.refuse(key, "only 4 and 8 are supported");
  return bits == 4 ? Coding::kInt4 : Coding::kInt8;
}

std::int64_t read_group_size(const Config& settings, std::string_view key) {
  const std::int64_t size = settings.integer(key).value_or(0);
  if (size == -1) return 0;
  if (size < 1 || size % 16 != 0) {
    settings.refuse(key, "it must be a multiple of 16, or -1 for whole rows");
  }
  return size;
}

Scheme with_integer_settings(Scheme scheme, const Config& settings) {
  constexpr int kInputBits = 16;
  settings.one_of("data_type", {"int", "int_sym", "int_asym"});
  settings.one_of("pack_dtype", {"int32", "torch.int32"});
  if (settings.integer("act_bits").value_or(kInputBits) < kInputBits) {
    settings.refuse("act_bits", "integer weights are supported only with 16-bit inputs");
  }
  if (settings.has("bits")) scheme.coding = read_integer_coding(settings, "bits");
  if (settings.has("group_size")) scheme.group_size = read_group_size(settings, "group_size");
  return scheme;
}

Range kept_words(const Part& part, const std::string& name) {
  const int fields = fields_per_word(part.scheme.coding);
  if (part.columns % fields != 0) {
    fail("tensor {} stands for {} inputs, but only multiples of {} are supported", name,
         part.columns, fields);
  }
  return {part.kept_columns.first / fields, part.kept_columns.count / fields};
}

std::vector<std::int32_t> read_column_order(TensorReader& reader, const std::string& name,
                                            std::int64_t columns, const Scheme& scheme) {
  if (!scheme.has_act_order && reader.find(name) == nullptr) return {};
  const StoredTensor& groups = reader.take(name, {"I32"}, {{columns}});
  const std::int64_t size = scheme.empty_weight(columns).group_size;
  std::vector<std::int32_t> order(columns);
  std::vector<std::int64_t> members(ceil_div(columns, size));
  for (std::int32_t column = 0; column < columns; ++column) {
    const std::int64_t group = word_at(groups, column);
    if (group >= std::ssize(members) || members[group] == std::min(size, columns - group * size)) {
      reader.refuse(name, fmt::format("must divide the columns into groups of {}, but column {} "
                                      "does not fit group {}",
                                      size, column, static_cast<std::int32_t>(group)));
    }
    order[group * size + members[group]++] = column;
  }
  if (std::ranges::is_sorted(order)) order.clear();
  return order;
}

}  // namespace sailfin
