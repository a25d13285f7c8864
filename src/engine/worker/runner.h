#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "engine/config/settings.h"
#include "engine/draft/drafter.h"
#include "engine/images/image_runner.h"
#include "engine/worker/kv_cache.h"
#include "engine/worker/sampler.h"
#include "engine/worker/step_graph.h"
#include "engine/worker/step_packer.h"
#include "models/model.h"
#include "ops/mesh.h"

namespace sailfin {

struct RankWeights {
  WeightCensus target;
  WeightCensus drafter;
  std::size_t tower_bytes = 0;

  std::size_t bytes() const { return target.bytes() + drafter.bytes() + tower_bytes; }
};

/// Runs one rank's steps, and owns all that lies on its device. Nothing is allocated after the
/// start. One thread at a time may use it, once it is attached to the device.
class Runner {
 public:
  /// Loads the model. `device` must outlive the runner.
  Runner(Device& device, const ModelSpec& config, TensorSource& tensors, const Settings& settings,
         const Partition& partition);
  ~Runner();

  // What one would have, worked out with no device.
  static RankWeights count_weights(const Planner& planner, const ModelSpec& config,
                                   const TensorSource& tensors, const Settings& settings,
                                   const Partition& partition);
  /// With its drafter's.
  static std::vector<CacheNeed> all_cache_needs(const Planner& planner, const ModelSpec& config,
                                                const Settings& settings,
                                                const Partition& partition);
  /// It is the same for all ranks.
  static CacheSpec cache_spec(const Planner& planner, const ModelSpec& config,
                              const Settings& settings, const Partition& partition);
  /// The device memory that one takes beside the weights and the cache.
  static std::size_t step_memory(const Planner& planner, const ModelSpec& config,
                                 const Settings& settings, const Partition& partition);

  const CacheSpec& cache_spec() const { return cache_spec_; }
  /// Once it is allocated.
  const KvCache& cache() const { return *cache_; }

  // The rest of the start, in this order. All ranks end each call before any makes the next.
  /// For a partition of several ranks. The mesh must outlive the runner's steps.
  void join(Mesh& mesh);
  void allocate_cache(int blocks);
  void capture_graphs();

  /// As in Model.
  void load_lora(std::int32_t slot, const LoraPiece& piece) {
    model_.load_lora(*stream_, slot, piece);
  }
  /// Queues a step. Fewer than Settings::steps_in_flight may be unfinished.
  void launch(const StepOrder& order);
  /// Queues the rest of a step that has masks, of which launch() queues only the forward pass.
  void sample(const StepMasks& masks);
  /// Waits for the oldest step. Its results, as StepOrder::sample_rows, hold until next launch().
  /// Only the first TP rank has any.
  StepResults finish();
  /// Copies to the host the logits of some of StepOrder::logit_rows, of a finished step that was
  /// launched last and sampled nothing. They are at most StepLimits::sequences.
  void read_logits(const Range& rows, std::vector<float>& logits);
  /// Waits for all queued work, whatever becomes of it.
  void drain() noexcept;

  /// At most how long the device has waited between two steps because the second came late.
  std::chrono::duration<double> host_wait() const { return host_wait_; }

 private:
  using Clock = std::chrono::steady_clock;

  /// The host memory of one step. The device reads and writes it until `done`.
  struct InFlightStep {
    Buffer inputs;
    Buffer results;
    Buffer alternatives;
    Buffer newest;
    /// The parts of those three that the step fills.
    StepResults filled;
    std::unique_ptr<Event> done;

    /// Without `newest`.
    StepResults results_of(const PackedStep& packed) const;
  };

  /// Those of one GraphSize.
  struct DecodeGraphs {
    /// From the embedding to the logits.
    StepGraph forward;
    Matrix logits;
    /// From there to the drafter's first pass, for each of `in_flight_`. There may be none.
    std::vector<StepGraph> endings;
  };

  /// The other TP ranks take its tokens, as their own arithmetic might choose other ones.
  bool samples() const { return partition_.tp_rank() == 0; }

  std::vector<InFlightStep> create_in_flight_steps(int count) const;
  /// Also places the rows. The others are for that step.
  void upload(const StepOrder& order, const InFlightStep& step);
  void forward();
  void forward_in_graph(const GraphSize& size, const StepShape& shape);
  /// For `in_flight_[index]`.
  void end_in_graph(std::size_t index);
  void end_step();
  /// Draws the tokens, commits them, and has the drafter follow.
  void queue_ending(const InFlightStep& step);
  void project_and_sample(const StepResults& results);
  /// `results` are null on a rank that does not sample.
  void commit(SampleResult* results);

  Device& device_;
  Settings settings_;
  Partition partition_;
  Mesh* mesh_ = nullptr;
  std::unique_ptr<Stream> stream_;
  /// May be null.
  std::unique_ptr<ImageRunner> images_;
  Model model_;
  std::unique_ptr<Workspace> workspace_;
  Context context_;
  CacheSpec cache_spec_;
  Slots slots_;
  Sampler sampler_;
  /// May be null.
  std::unique_ptr<Drafter> drafter_;
  StepPacker packer_;
  std::size_t order_bytes_;
  /// One is enough: the stream puts each upload after the step before it.
  Buffer step_buffer_;
  std::vector<InFlightStep> in_flight_;
  std::optional<KvCache> cache_;
  /// Also by StepShape::has_loras and shares_keys. Few loads have the last, so its graphs wait for
  /// their first step.
  std::map<std::tuple<GraphSize, bool, bool>, DecodeGraphs> graphs_;

  // The step that was launched last.
  const PackedStep* packed_ = nullptr;
  ImageRows image_rows_;
  /// Null if it ran eagerly.
  DecodeGraphs* replayed_ = nullptr;

  std::size_t launched_ = 0;
  std::size_t finished_ = 0;
  Clock::time_point last_seen_busy_;
  Clock::duration host_wait_ = {};
};

}  // namespace sailfin
