#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "models/activations.h"
#include "models/forward.h"

namespace sailfin {

/// The side stream on which one micro-batch runs its collectives, while the other computes.
struct CommStream {
  Context side;
  std::unique_ptr<Event> computed;
  std::unique_ptr<Event> communicated;
};

/// One part of a step on its way through the layers. It holds all the state that crosses them.
struct MicroBatch {
  /// Its own rows of a sublayer's buffer.
  Matrix rows_of(const RowBuffer& buffer) const {
    const Matrix& all = buffers.shared[buffer.index];
    return narrowed(all.slice(first_row, states.residual.rows), buffer.columns);
  }

  /// Copies those of `own`, its rows of a matrix of the whole step, that are among
  /// ForwardArgs::kept_rows to `kept`, and returns that.
  Matrix gather_kept(const Matrix& own, const Matrix& kept) const;
  /// rows_of() for a buffer that was filled before any rows were dropped. It may use `spare`, which
  /// must be as wide.
  Matrix earlier_rows_of(const RowBuffer& buffer, const RowBuffer& spare) const;

  /// Ops::linear, with the adapters of its rows. Both formats must be from format_for().
  void project(const Projection& projection, const Activation& from, const Activation& to,
               bool has_early_successor = false) const;
  /// Adapters read and write plain matrices, whatever the weights want.
  ActivationFormat format_for(const ActivationFormat& wanted) const {
    return lora_slots.values != nullptr && lora_plan().kinds != 0 ? ActivationFormat() : wanted;
  }
  const LoraPlan& lora_plan() const { return has_dropped_rows ? part.kept_lora : part.lora; }

  /// Calls `collective(context)`. It is the last call of a stage, on every rank, whatever its rows.
  template <typename Collective>
  void communicate(const Collective& collective) {
    if (comm_stream == nullptr) return collective(context);
    context.stream->record(*comm_stream->computed);
    comm_stream->side.stream->wait(*comm_stream->computed);
    collective(comm_stream->side);
    comm_stream->side.stream->record(*comm_stream->communicated);
    is_communicating = true;
  }

  Ops& ops;
  const Context& context;
  Groups groups;
  const ForwardArgs& args;
  const StepPart& part;
  /// Null unless the step is split.
  const CommStream* comm_stream = nullptr;

  const ActivationBuffers& buffers;
  LoraSlots lora_slots;
  /// Among those of the step.
  std::int64_t first_row = 0;
  HiddenStates states;
  GatheredTokens gathered;
  /// As Step::cache_slots for the rows of `states`, or null if none of them is padding.
  const std::int32_t* cache_slots = nullptr;
  /// Among ForwardArgs::kept_rows.
  std::int32_t first_kept = 0;
  bool has_dropped_rows = false;

  /// What the latest norm wrote.
  Activation input;
  /// See Stages::add_mixing().
  Matrix mixed;
  /// What the latest sublayer gave, until it joins the residual.
  Partial output;
  /// As in ForwardArgs.
  Matrix features;

  /// Whether nothing will read what the running stage gives, but for what it puts in the cache.
  bool only_caches() const { return next_stage == caching_end; }

  std::size_t next_stage = 0;
  /// Stages::mixing_end, in a step that stops there.
  std::size_t caching_end = 0;
  bool is_communicating = false;
};

/// A piece of a model that has at most one collective, at its end.
using Stage = std::function<void(MicroBatch&)>;

struct Stages {
  /// For work that takes each row on its own.
  void add(Stage stage) { list.push_back(std::move(stage)); }
  /// For work that uses the cache, or lets rows see each other. It leaves all that its sublayer's
  /// later stages need in MicroBatch::mixed. After the model's last such stage, the decoder may
  /// drop rows, and move the rest of that matrix to `spare`, which must be as wide.
  void add_mixing(Stage stage, const RowBuffer& spare) {
    add(std::move(stage));
    mixing_end = list.size();
    mixing_spare = spare;
  }
  /// From MicroBatch::mixed to MicroBatch::output.
  void add_projection(const Projection& projection) {
    add([projection](MicroBatch& batch) {
      batch.project(projection, batch.mixed, batch.states.partial);
      batch.output = batch.states.partial;
    });
  }

  std::vector<Stage> list;
  /// A drafter's, for Model::read_taps().
  std::vector<Stage> for_taps;
  /// A drafter's, which follow the final norm.
  std::vector<Stage> after_norm;
  // Of the latest add_mixing().
  std::size_t mixing_end = 0;
  RowBuffer mixing_spare;
};

/// Queues all stages for each micro-batch. They take turns at their collectives, and the first
/// always leads, so the second finds the first's keys and values in the cache.
void run_stages(std::span<const Stage> stages, std::span<MicroBatch> batches);

}  // namespace sailfin
