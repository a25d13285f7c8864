#include "engine/step_order.h"

#include <algorithm>
#include <bit>

#include "core/math.h"
#include "engine/config/graph_buckets.h"
#include "engine/request/choice.h"

namespace sailfin {
namespace {

void add_rows(const Chunk& chunk, int page_size, StepOrder& order) {
  const Sequence& sequence = *chunk.sequence;
  order.sequences.push_back({.first_row = static_cast<std::int32_t>(order.tokens.size()),
                             .query_count = chunk.count,
                             .context_length = chunk.end(),
                             .first_page = static_cast<std::int32_t>(order.pages.size())});
  const std::span pages = sequence.pages().first(ceil_div(chunk.end(), page_size));
  order.pages.insert(order.pages.end(), pages.begin(), pages.end());
  const int page_shift = std::countr_zero(static_cast<unsigned>(page_size));
  for (int position = chunk.start; position < chunk.end(); ++position) {
    order.tokens.push_back(sequence.input_at(position));
    order.positions.push_back(position);
    order.cache_slots.push_back(pages[position >> page_shift] * page_size +
                                (position & (page_size - 1)));
  }
}

/// For the chunk whose rows were added last.
void add_sampling(const Chunk& chunk, StepOrder& order) {
  const Choice& choice = choice_of(chunk);
  const AcceptedRequest& request = *choice.request;
  const int row_of_first_position = order.sequences.back().first_row - chunk.start;
  for (int position = chunk.first_scored; position < chunk.first_scored + chunk.scored_count;
       ++position) {
    order.logit_rows.push_back(row_of_first_position + position);
    order.sample_rows.push_back({.slot = choice.slot(),
                                 .scored_token = choice.tokens()[position + 1],
                                 .top_logprobs = *request.prompt_logprobs});
  }
  if (!chunk.samples) return;

  const bool is_early = chunk.end() - choice.prompt_length() < request.min_tokens;
  const std::vector<LogitBias>& biases = is_early ? request.early_biases : request.biases;
  order.logit_rows.push_back(row_of_first_position + chunk.end() - 1);
  SampleRow& row = order.sample_rows.emplace_back(request.sampling);
  row.slot = choice.slot();
  row.first_bias = static_cast<int>(order.biases.size());
  row.bias_count = static_cast<int>(biases.size());
  row.key = draw_key(choice.seed, chunk.end());
  if (needs_mask(chunk)) row.mask = order.mask_count++;
  order.biases.insert(order.biases.end(), biases.begin(), biases.end());

  if (!chunk.is_first_sample_in_slot || !request.sampling.has_penalties()) return;
  const std::span tokens = choice.tokens();
  order.histories.push_back({.slot = choice.slot(),
                             .prompt_length = choice.prompt_length(),
                             .tokens = {std::ssize(order.history_tokens), std::ssize(tokens)}});
  order.history_tokens.insert(order.history_tokens.end(), tokens.begin(), tokens.end());
}

bool is_decode(const Chunk& chunk) { return chunk.count == 1 && chunk.samples; }

bool splits(const Overlap& overlap, bool only_decodes, int most_rows) {
  if (overlap.steps == Overlap::Steps::kNone || most_rows < 2) return false;
  return only_decodes ? overlap.steps == Overlap::Steps::kAll
                      : most_rows >= overlap.min_prefill_rows;
}

/// Large halves are cut between the tiles of a product, so that no tile is added.
int first_half_of(int rows) {
  constexpr int kTile = 256;
  const int half = ceil_div(rows, 2);
  return rows < 4 * kTile ? half : (half + kTile / 2) / kTile * kTile;
}

std::vector<PartShape> parts_of(const std::vector<std::int32_t>& rows, bool is_split) {
  if (!is_split) return {{.rows = rows}};
  std::vector<PartShape> halves(2);
  for (const std::int32_t whole : rows) {
    halves[0].rows.push_back(first_half_of(whole));
    halves[1].rows.push_back(whole - first_half_of(whole));
  }
  return halves;
}

/// Scoring a prompt can want more rows of logits than there is room to keep.
void keep_sampled_rows(std::span<const StepOrder> orders, int most_kept, StepShape& shape) {
  const auto drops = [](const StepOrder& order) {
    return order.logit_rows.size() < order.tokens.size();
  };
  const auto fits = [&](const StepOrder& order) {
    return std::ssize(order.logit_rows) <= most_kept;
  };
  if (std::ranges::none_of(orders, drops) || !std::ranges::all_of(orders, fits)) return;
  for (std::size_t dp_rank = 0; dp_rank < orders.size(); ++dp_rank) {
    auto next = orders[dp_rank].logit_rows.begin();
    int end_row = 0;
    for (PartShape& part : shape.parts) {
      end_row += part.rows[dp_rank];
      const auto end = std::ranges::lower_bound(orders[dp_rank].logit_rows, end_row);
      part.kept.push_back(static_cast<std::int32_t>(end - std::exchange(next, end)));
    }
  }
}

}  // namespace

int StepShape::rows(int dp_rank) const {
  int total = 0;
  for (const PartShape& part : parts) total += part.rows[dp_rank];
  return total;
}

std::vector<StepOrder> order_step(std::span<const std::vector<Chunk>> step,
                                  const Settings& settings) {
  std::vector<StepOrder> orders(step.size());
  std::vector<std::int32_t> rows;
  bool only_decodes = true;
  for (std::size_t dp_rank = 0; dp_rank < step.size(); ++dp_rank) {
    for (const Chunk& chunk : step[dp_rank]) {
      add_rows(chunk, settings.page_size, orders[dp_rank]);
      add_sampling(chunk, orders[dp_rank]);
      only_decodes = only_decodes && is_decode(chunk);
    }
    rows.push_back(static_cast<std::int32_t>(orders[dp_rank].tokens.size()));
  }

  const int most_rows = std::ranges::max(rows);
  StepShape shape;
  if (only_decodes && settings.uses_graphs) {
    const std::vector<int> buckets = graph_buckets(settings.limits.sequences);
    shape = graph_shape(*std::ranges::lower_bound(buckets, most_rows), settings);
  } else {
    shape.parts = parts_of(rows, splits(settings.overlap, only_decodes, most_rows));
    keep_sampled_rows(orders, settings.limits.sequences, shape);
  }
  for (StepOrder& order : orders) order.shape = shape;
  return orders;
}

bool needs_mask(const Chunk& chunk) {
  const Choice& choice = choice_of(chunk);
  return chunk.samples && choice.request->rules && !(choice.masks && choice.masks->is_done());
}

StepShape graph_shape(int rows, const Settings& settings) {
  return {.uses_graph = true,
          .parts = parts_of(std::vector(settings.layout.dp_size, rows),
                            splits(settings.overlap, /*only_decodes=*/true, rows))};
}

}  // namespace sailfin
