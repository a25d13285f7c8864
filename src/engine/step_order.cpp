#include "engine/step_order.h"

#include <algorithm>
#include <utility>

#include "core/math.h"
#include "engine/draft/draft_policy.h"
#include "engine/request/choice.h"
#include "models/lora/packed_lora.h"

namespace sailfin {
namespace {

void add_rows(const Chunk& chunk, const Settings& settings, StepOrder& order) {
  const Sequence& sequence = *chunk.sequence;
  RowSource& source = order.sources.emplace_back(
      RowSource{.slot = sequence.slot(),
                .first_row = order.rows(),
                .rows = chunk.count,
                .first_page = static_cast<std::int32_t>(chunk.new_pages.first),
                .page_count = static_cast<std::int32_t>(chunk.new_pages.count),
                .first_entry = static_cast<std::int32_t>(order.new_pages.size())});
  order.sequences.push_back({.first_row = source.first_row,
                             .query_count = chunk.count,
                             .context_length = chunk.end() + chunk.slack,
                             .first_page = sequence.slot() * settings.pages_per_slot(),
                             .slack = chunk.slack});
  const PageTable& table = sequence.page_table();
  for (int group = 0; group < table.groups(); ++group) {
    for (const PageId page : table.pages(group).subspan(source.first_page, source.page_count)) {
      order.new_pages.push_back(page == kNoPage ? 0 : page);
    }
  }
  if (!chunk.samples) source.next_token = sequence.tokens()[chunk.end()];
  if (chunk.is_on_device()) return;
  source.start = chunk.start;
  source.first_token = static_cast<std::int32_t>(order.named_tokens.size());
  const std::span tokens = sequence.tokens().subspan(chunk.start, chunk.count);
  order.named_tokens.insert(order.named_tokens.end(), tokens.begin(), tokens.end());
}

/// Says whether the chunk has an adapter.
bool add_lora(const Chunk& chunk, StepOrder& order) {
  const auto& packed = choice_of(chunk).request->packed_lora;
  order.loras.emplace_back(packed ? packed->lora : RowLora()).slot = chunk.sequence->lora_slot();
  return packed != nullptr;
}

/// For a row of the step.
SampleRow& add_sample_row(SampleRow settings, int row, StepOrder& order) {
  settings.row = order.logit_rows.emplace_back(row);
  settings.first_alternative = order.alternative_count;
  order.alternative_count += std::max(settings.top_logprobs, 0);
  return order.sample_rows.emplace_back(settings);
}

// These three are for the chunk whose rows were added last.

void add_state(const Chunk& chunk, StepOrder& order) {
  const auto list = [&](std::span<const PageId> pages) {
    if (pages.empty()) return kNoState;
    const auto first = static_cast<std::int32_t>(order.state_pages.size());
    order.state_pages.insert(order.state_pages.end(), pages.begin(), pages.end());
    return first;
  };
  const std::span pages = chunk.sequence->page_table().state();
  const std::int32_t own = list(pages);
  if (own == kNoState) return;
  order.states.push_back({.first_row = order.sequences.back().first_row,
                          .rows = chunk.count,
                          .source = chunk.source.data() == pages.data() ? own : list(chunk.source),
                          .own = own,
                          .snapshot = list(chunk.snapshot),
                          .snapshot_position = chunk.snapshot_position});
}

void add_drafting(const Chunk& chunk, StepOrder& order) {
  if (chunk.next_drafts == 0) return;
  const auto row = static_cast<std::int32_t>(order.draft_slots.size());
  order.sources.back().draft_row = row;
  order.next_drafts = std::max(order.next_drafts, chunk.next_drafts);
  order.draft_slots.push_back(chunk.sequence->slot());
  order.draft_spans.push_back({.first_row = row,
                               .query_count = 1,
                               .context_length = chunk.end() + chunk.slack + 1,
                               .first_page = order.sequences.back().first_page,
                               .slack = chunk.slack + chunk.drafts});
}

void add_sampling(const Chunk& chunk, const Speculation& speculation, StepOrder& order) {
  const Choice& choice = choice_of(chunk);
  const AcceptedRequest& request = *choice.request;
  const int row_of_first_position = order.sequences.back().first_row - chunk.start;
  for (int position = chunk.first_scored; position < chunk.first_scored + chunk.scored_count;
       ++position) {
    add_sample_row({.slot = choice.slot(),
                    .scored_token = choice.tokens()[position + 1],
                    .top_logprobs = *request.prompt_logprobs},
                   row_of_first_position + position, order);
  }
  if (!chunk.samples) return;

  const int first_sampled = chunk.end() - chunk.sampled_count();
  const bool is_early = first_sampled + 1 - choice.prompt_length() < request.min_tokens;
  const std::vector<LogitBias>& biases = is_early ? request.early_biases : request.biases;
  const SampledRun& run = order.runs.emplace_back(
      SampledRun{.slot = choice.slot(),
                 .first_row = row_of_first_position + first_sampled,
                 .first_sample = static_cast<std::int32_t>(order.sample_rows.size()),
                 .drafts = chunk.drafts,
                 .has_penalties = request.sampling.has_penalties() ? 1 : 0,
                 .pinned_drafts = pinned_drafts(speculation, choice.seed, chunk.start)});
  for (int drafts = 0; drafts <= run.drafts; ++drafts) {
    SampleRow& row = add_sample_row(request.sampling, run.first_row + drafts, order);
    row.slot = run.slot;
    row.drafts = drafts;
    row.first_bias = static_cast<int>(order.biases.size());
    row.bias_count = static_cast<int>(biases.size());
    row.seed = choice.seed;
    if (needs_mask(chunk)) row.mask = order.mask_count++;
  }
  for (const TokenId token : request.logprob_tokens) {
    // Processed logprobs depend on all the settings of the draw.
    add_sample_row(order.sample_rows[run.first_sample], run.first_row, order).scored_token = token;
  }
  order.biases.insert(order.biases.end(), biases.begin(), biases.end());

  if (!chunk.is_first_sample_in_slot || !request.sampling.has_penalties()) return;
  const std::span tokens = choice.tokens();
  order.histories.push_back({.slot = choice.slot(),
                             .prompt_length = choice.prompt_length(),
                             .tokens = {std::ssize(order.history_tokens), std::ssize(tokens)}});
  order.history_tokens.insert(order.history_tokens.end(), tokens.begin(), tokens.end());
}

/// For an order that has all its rows. Says whether any of them share.
bool share_prefixes(std::span<const Chunk> chunks, const Settings& settings, StepOrder& order) {
  if (!settings.sharing) return false;
  std::vector<PrefixReader> readers;
  for (std::size_t index = 0; index < chunks.size(); ++index) {
    if (!order.sequences[index].is_decode()) continue;
    // The groups that keep all tokens come first.
    const std::span pages = chunks[index].sequence->page_table().pages(0);
    readers.push_back(
        {pages.first(chunks[index].start / settings.page_size), &order.sequences[index]});
  }
  if (!mark_shared_prefixes(readers, settings.page_size, *settings.sharing)) return false;
  for (std::size_t index = 0, drafting = 0; index < chunks.size(); ++index) {
    if (chunks[index].next_drafts > 0)
      order.draft_spans[drafting++].shared = order.sequences[index].shared;
  }
  return true;
}

bool is_decode(const Chunk& chunk) { return chunk.count == chunk.sampled_count(); }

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

/// A recurrent state could not take back the drafts that a first half had verified.
void keep_drafts_together(std::span<const StepOrder> orders, StepShape& shape) {
  for (std::size_t dp_rank = 0; dp_rank < orders.size(); ++dp_rank) {
    std::int32_t& cut = shape.parts.front().rows[dp_rank];
    for (const SampledRun& run : orders[dp_rank].runs) {
      const std::int32_t rest = run.first_row + 1 + run.drafts - cut;
      if (run.first_row >= cut || rest <= 0) continue;
      cut += rest;
      shape.parts.back().rows[dp_rank] -= rest;
    }
  }
}

/// Scoring a prompt can want more rows of logits than there is room to keep.
void keep_sampled_rows(std::span<const StepOrder> orders, int most_kept, StepShape& shape) {
  const auto drops = [](const StepOrder& order) {
    return std::ssize(order.logit_rows) < order.rows();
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

StepShape graph_shape(const GraphSize& size, const Settings& settings) {
  // A graph cannot move its cut, as keep_drafts_together() does.
  const bool is_split = splits(settings.overlap, /*only_decodes=*/true, size.rows) &&
                        !(settings.is_recurrent && size.span_rows > 1);
  return {.graph_span_rows = size.span_rows,
          .parts = parts_of(std::vector(settings.layout.dp_size, size.rows), is_split)};
}

void pad_to(const StepShape& shape, int dp_rank, StepOrder& order) {
  order.shape = shape;
  if (shape.graph_span_rows == 0) return;
  const int rows = shape.rows(dp_rank);
  order.sources.push_back(
      {.slot = RowSource::kPadding, .first_row = order.rows(), .rows = rows - order.rows()});
  // A graph goes through as many of each as any of its steps could have.
  order.sources.resize(rows + 1, {.slot = RowSource::kPadding});
  order.sample_rows.resize(rows);
  order.runs.resize(rows, {.slot = RowSource::kPadding});
}

}  // namespace

int StepShape::rows(int dp_rank) const {
  int total = 0;
  for (const PartShape& part : parts) total += part.rows[dp_rank];
  return total;
}

bool StepOrder::repeats_rows() const {
  return std::ranges::adjacent_find(logit_rows) != logit_rows.end();
}

std::vector<StepOrder> order_step(std::span<const std::vector<Chunk>> step,
                                  const Settings& settings) {
  std::vector<StepOrder> orders(step.size());
  std::vector<std::int32_t> rows;
  bool only_decodes = true;
  bool shares_keys = false;
  bool has_loras = settings.always_adapts();
  int span_rows = 0;
  for (std::size_t dp_rank = 0; dp_rank < step.size(); ++dp_rank) {
    for (const Chunk& chunk : step[dp_rank]) {
      add_rows(chunk, settings, orders[dp_rank]);
      if (settings.images.vision) add_images(chunk, *settings.images.vision, orders[dp_rank]);
      add_state(chunk, orders[dp_rank]);
      add_sampling(chunk, settings.draft.asked, orders[dp_rank]);
      add_drafting(chunk, orders[dp_rank]);
      if (settings.lora.slots > 0) has_loras |= add_lora(chunk, orders[dp_rank]);
      only_decodes = only_decodes && is_decode(chunk);
      span_rows = std::max(span_rows, chunk.count);
    }
    rows.push_back(orders[dp_rank].rows());
    shares_keys |= share_prefixes(step[dp_rank], settings, orders[dp_rank]);
  }

  const int most_rows = std::ranges::max(rows);
  StepShape shape;
  const auto graph = std::ranges::find_if(settings.graphs, [&](const GraphSize& size) {
    return size.span_rows >= span_rows && size.rows >= most_rows;
  });
  // A graph, and a last layer that drops rows, give each row's logits once.
  const bool repeats_rows = std::ranges::any_of(orders, &StepOrder::repeats_rows);
  if (only_decodes && !repeats_rows && graph != settings.graphs.end()) {
    shape = graph_shape(*graph, settings);
  } else {
    // The first half could not see what the second has of an image.
    const bool may_split = std::ranges::all_of(
        orders, [](const StepOrder& order) { return order.images.whole_spans.empty(); });
    shape.parts = parts_of(rows, may_split && splits(settings.overlap, only_decodes, most_rows));
    if (settings.is_recurrent) keep_drafts_together(orders, shape);
    if (!repeats_rows && !settings.draft.taps_output())
      keep_sampled_rows(orders, settings.limits.sequences, shape);
  }
  shape.shares_keys = shares_keys;
  shape.has_loras = has_loras;
  for (int dp_rank = 0; dp_rank < std::ssize(orders); ++dp_rank) {
    pad_to(shape, dp_rank, orders[dp_rank]);
  }
  return orders;
}

bool needs_mask(const Chunk& chunk) {
  const Choice& choice = choice_of(chunk);
  return chunk.samples && choice.request->rules && !(choice.masks && choice.masks->is_done());
}

StepOrder padding_order(const GraphSize& size, const Settings& settings) {
  StepOrder order;
  pad_to(graph_shape(size, settings), 0, order);
  return order;
}

}  // namespace sailfin
