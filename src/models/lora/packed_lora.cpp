#include "models/lora/packed_lora.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "checkpoint/lora/peft_adapter.h"
#include "checkpoint/sharding/row_cut.h"
#include "core/error.h"

namespace sailfin {
namespace {

/// A piece may travel to another node as one message.
constexpr std::size_t kPieceBytes = std::size_t{16} << 20;

/// What an adapter has for one module of a weight.
struct Match {
  std::string name;
  /// Null if it has nothing.
  const LoraModule* module = nullptr;
  /// Of its B, which may stack several modules.
  std::int64_t first_row = 0;
};

/// Finds an adapter's modules, and knows which nobody has asked for.
class Matcher {
 public:
  explicit Matcher(const PeftAdapter& adapter) {
    for (const auto& [name, module] : adapter.modules()) {
      if (!by_name_.try_emplace(common_module_name(name), Match{name, &module}).second) {
        fail("it has the tensors of {} under two names", name);
      }
      unmatched_.insert(name);
    }
  }

  /// One for each of the request's modules.
  std::vector<Match> match(const WeightRequest& request) {
    const std::string stack =
        request.stacked ? request.stacked->tensor.substr(0, request.stacked->tensor.rfind('.'))
                        : "";
    Match stacked = find(stack, request.rows(), request.columns);
    std::vector<Match> matches;
    for (const Module& module : request.modules) {
      matches.push_back(
          stacked.module != nullptr ? stacked : find(module.name, module.rows, request.columns));
      stacked.first_row += module.rows;
    }
    return matches;
  }

  void check_all_matched() const {
    if (unmatched_.empty()) return;
    const std::string& name = *unmatched_.begin();
    if (name.find(".experts") != std::string::npos) {
      fail(
          "it adapts {}, but adapters on routed experts are not supported; merge the adapter into "
          "the model, and serve that",
          name);
    }
    if (name.ends_with(".kv_b_proj")) {
      fail(
          "it adapts {}, which latent attention absorbs, so adapters on it are not supported; "
          "merge "
          "the adapter into the model, and serve that",
          name);
    }
    fail(
        "it adapts {}, which is no attention, MLP or DeltaNet projection of this model; check that "
        "it was made for this model, or merge it into the model and serve that",
        name);
  }

 private:
  Match find(const std::string& name, std::int64_t rows, std::int64_t columns) {
    const auto found = by_name_.find(common_module_name(name));
    if (name.empty() || found == by_name_.end()) return {};
    const Match& match = found->second;
    if (match.module->b.rows != rows || match.module->columns != columns) {
      fail(
          "its {} takes {} inputs to {} outputs, but the model's takes {} to {}; check that it was "
          "made for this model",
          match.name, match.module->columns, match.module->b.rows, columns, rows);
    }
    unmatched_.erase(match.name);
    return match;
  }

  std::map<std::string, Match> by_name_;
  std::set<std::string> unmatched_;
};

/// One slice of one site, as float32.
class SitePacker {
 public:
  SitePacker(const LoraLayout::Entry& entry, std::int64_t slice, DType type)
      : entry_(entry),
        first_rank_(slice * kSliceRank),
        type_(type),
        values_(entry.site.end - entry.site.offset) {}

  /// For the request's module at `index`.
  void add(std::size_t index, const Match& match) {
    if (match.module == nullptr || match.module->rank() <= first_rank_) return;
    const std::int64_t ranks =
        std::min<std::int64_t>(match.module->rank() - first_rank_, kSliceRank);
    add_a(entry_.places[index], match, ranks);
    add_b(index, match, ranks);
  }

  void append_to(std::vector<std::byte>& bytes) const {
    const std::size_t start = bytes.size();
    bytes.resize(start + values_.size() * size_of(type_));
    convert(values_.data(), DType::kFloat32, bytes.data() + start, type_, values_.size());
  }

 private:
  /// Reads adjacent values of a matrix into `row_`.
  void read(const Match& match, const WeightPart& matrix, std::int64_t first, std::int64_t count,
            float scale) {
    const float largest = type_ == DType::kFloat16 ? 65504 : 0x1p127F;
    row_.resize(count);
    convert(static_cast<const std::byte*>(matrix.data) + first * size_of(matrix.type), matrix.type,
            row_.data(), DType::kFloat32, count);
    bool fits = true;
    for (float& value : row_) {
      value *= scale;
      fits &= std::abs(value) <= largest;
    }
    if (!fits)
      fail("its {} has a value that is NaN or too large for {}", match.name, name_of(type_));
  }

  void add_a(const LoraLayout::Place& place, const Match& match, std::int64_t ranks) {
    const WeightRequest& request = entry_.request;
    const KeptRows columns = {request.kept_columns(), request.has_sorted_input
                                                          ? std::span(entry_.order)
                                                          : std::span<const std::int32_t>()};
    float* target = values_.data() + std::int64_t{place.factor} * kSliceRank * columns.size();
    for (std::int64_t rank = first_rank_; rank < first_rank_ + ranks; ++rank) {
      read(match, match.module->a, rank * request.columns, request.columns, 1);
      for (std::int64_t column = 0; column < columns.size(); ++column)
        *target++ = row_[columns[column]];
    }
  }

  void add_b(std::size_t index, const Match& match, std::int64_t ranks) {
    const WeightRequest& request = entry_.request;
    const LoraLayout::Place& place = entry_.places[index];
    const LoraBand& band = entry_.site.bands.at(place.band);
    const LoraModule& module = *match.module;
    const KeptRows rows =
        kept_rows_of(request.modules[index], request.sorted_for ? std::span(entry_.order)
                                                                : std::span<const std::int32_t>());
    float* const target = values_.data() + (band.offset - entry_.site.offset) + place.first_row +
                          std::int64_t{place.factor - band.first_factor} * kSliceRank * band.rows;
    for (std::int64_t row = 0; row < rows.size(); ++row) {
      read(match, module.b, (match.first_row + rows[row]) * module.rank() + first_rank_, ranks,
           module.scale);
      for (std::int64_t rank = 0; rank < ranks; ++rank) target[rank * band.rows + row] = row_[rank];
    }
  }

  const LoraLayout::Entry& entry_;
  std::int64_t first_rank_;
  DType type_;
  std::vector<float> values_;
  std::vector<float> row_;
};

/// `matches` has those of each of the layout's entries.
std::vector<std::shared_ptr<const LoraPiece>> pack_share(
    const LoraLayout& layout, std::span<const std::vector<Match>> matches, const RowLora& lora,
    DType type) {
  std::vector<LoraPiece> pieces;
  for (std::int64_t slice = 0; slice < lora.slices; ++slice) {
    for (std::size_t site = 0; site < matches.size(); ++site) {
      const LoraLayout::Entry& entry = layout.entries[site];
      if ((entry.site.kind & lora.kinds) == 0) continue;
      SitePacker packer(entry, slice, type);
      for (std::size_t index = 0; index < matches[site].size(); ++index) {
        packer.add(index, matches[site][index]);
      }
      const std::size_t offset =
          (slice * layout.slice_values() + entry.site.offset) * size_of(type);
      if (pieces.empty() || pieces.back().bytes.size() >= kPieceBytes ||
          pieces.back().offset + pieces.back().bytes.size() != offset) {
        pieces.push_back({.offset = offset});
      }
      packer.append_to(pieces.back().bytes);
    }
  }
  std::vector<std::shared_ptr<const LoraPiece>> shared;
  for (LoraPiece& piece : pieces) {
    piece.bytes.shrink_to_fit();
    shared.push_back(std::make_shared<const LoraPiece>(std::move(piece)));
  }
  return shared;
}

}  // namespace

std::size_t PackedLora::bytes() const {
  std::size_t total = 0;
  for (const auto& share : pieces) {
    for (const auto& piece : share) total += piece->bytes.size();
  }
  return total;
}

PackedLora pack_lora(const PeftAdapter& adapter, std::span<const LoraLayout> layouts, DType type,
                     std::int32_t most_rank) {
  std::int64_t rank = 0;
  for (const auto& [name, module] : adapter.modules()) rank = std::max(rank, module.rank());
  if (rank > most_rank) {
    fail("its rank is {}, and --max-lora-rank is {}; raise that", rank, most_rank);
  }
  PackedLora packed = {.lora = {.slices = static_cast<std::int32_t>(ceil_div(rank, kSliceRank))}};
  Matcher matcher(adapter);
  // For each TP rank and entry. Ranks may repeat a module more or less often.
  std::vector<std::vector<std::vector<Match>>> matches;
  for (const LoraLayout& layout : layouts) {
    std::vector<std::vector<Match>>& own = matches.emplace_back();
    for (const LoraLayout::Entry& entry : layout.entries) {
      own.push_back(matcher.match(entry.request));
      if (std::ranges::any_of(own.back(), &Match::module)) packed.lora.kinds |= entry.site.kind;
    }
  }
  matcher.check_all_matched();
  for (std::size_t tp_rank = 0; tp_rank < layouts.size(); ++tp_rank) {
    packed.pieces.push_back(pack_share(layouts[tp_rank], matches[tp_rank], packed.lora, type));
  }
  return packed;
}

}  // namespace sailfin
