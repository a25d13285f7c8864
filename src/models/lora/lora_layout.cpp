#include "models/lora/lora_layout.h"

#include <algorithm>
#include <limits>
#include <span>

namespace sailfin {
namespace {

/// Each module has a band of its own where it can, and otherwise one more factor in the last.
void divide_rows(LoraLayout::Entry& entry) {
  LoraSite& site = entry.site;
  const bool is_gated = entry.request.activation != ActivationFn::kNone;
  // Those of the last band's factors.
  std::vector<std::string> names;
  std::int32_t row = 0;
  for (const Module& module : entry.request.modules) {
    const bool may_start = row % kLoraBandAlignment == 0 && site.band_count < kMostLoraBands;
    if (names.empty() || is_gated || (may_start && std::ranges::count(names, module.name) == 0)) {
      site.bands.at(site.band_count++) = {.first_row = row, .first_factor = site.factors};
      names.clear();
    }
    LoraBand& band = site.bands.at(site.band_count - 1);
    const auto factor =
        static_cast<std::int32_t>(std::ranges::find(names, module.name) - names.begin());
    if (factor == band.factors) {
      names.push_back(module.name);
      ++band.factors;
      ++site.factors;
    }
    entry.places.push_back({site.band_count - 1, band.first_factor + factor, band.rows});
    band.rows += static_cast<std::int32_t>(module.kept().count);
    row = band.first_row + band.rows;
  }
}

}  // namespace

LoraSite LoraLayout::add(const WeightRequest& request) {
  const std::string kind = request.name.substr(request.name.rfind('.') + 1);
  const auto index = std::ranges::find(kinds, kind) - kinds.begin();
  if (index == std::ssize(kinds)) kinds.push_back(kind);
  // Kinds that share a bit only lose time.
  const std::uint32_t bit = 1U << index % std::numeric_limits<std::uint32_t>::digits;

  Entry entry = {.request = request, .site = {.offset = slice_values(), .kind = bit}};
  divide_rows(entry);
  LoraSite& site = entry.site;
  site.end = site.offset + std::int64_t{site.factors} * kSliceRank * request.kept_columns().count;
  for (LoraBand& band : std::span(site.bands).first(site.band_count)) {
    band.offset = site.end;
    site.end += std::int64_t{band.factors} * kSliceRank * band.rows;
  }
  return entries.emplace_back(std::move(entry)).site;
}

void LoraLayout::read_orders(TensorSource& tensors) {
  for (Entry& entry : entries) {
    const WeightRequest& request = entry.request;
    const std::string& name = request.modules.front().name;
    entry.order = tensors.row_order(
        request.has_sorted_input
            ? WeightRequest{.modules = {{name, request.columns}}, .sorted_for = name}
            : request);
  }
}

}  // namespace sailfin
