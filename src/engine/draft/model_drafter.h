#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "engine/draft/drafter.h"
#include "engine/worker/step_graph.h"

namespace sailfin {

/// How a rank runs a drafter beside its share of the target: divided within the TP group if it can
/// be, and otherwise whole. DP ranks draft each on their own.
ModelOptions drafter_options(const ModelSpec& drafter, ModelOptions target);

/// Drafts with a small model, which has layers of its own in the cache.
///
///   follow()   the rows of the step, as far as it takes to bring that cache up to date
///   draft()    passes over the sequences that draft: one for each draft, or one for a whole block
class ModelDrafter final : public Drafter {
 public:
  explicit ModelDrafter(const Rank& rank);

  /// The device memory that one takes beside the weights and the cache. Throws Error if it cannot
  /// run in the target's layout.
  static std::size_t step_memory(const Settings& settings, const ModelSpec& target,
                                 const ModelOptions& target_options);

  void join(Mesh& mesh) override;
  void use_cache(std::span<const CachePlanes> layers) override;
  void capture_graphs(const std::function<void(const StepOrder&)>& upload) override;
  std::span<const Tap> taps() const override { return taps_; }
  std::size_t order_bytes() const override;
  void prepare(const StepOrder& order, SectionWriter& writer) override;
  void follow(const PackedStep& step, SampleResult* results) override;
  void draft() override;

 private:
  /// The memory beside the model's own.
  struct Scratch {
    /// Places it from `start` on, which may be null. Returns the size of it all.
    std::size_t lay_out(const DraftModelSpec& spec, std::int64_t tap_width,
                        const ModelOptions& options, std::byte* start);

    Matrix taps;
    /// A head's features for its next pass.
    Matrix fed_back;
    // As in ShiftTokensArgs.
    std::int32_t* next_tokens = nullptr;
    std::int32_t* last_rows = nullptr;
    std::int32_t* anchors = nullptr;
  };

  void prepare_passes(const StepOrder& order, SectionWriter& writer);
  void run_pass();

  Rank rank_;
  const DraftModelSpec& spec_;
  ModelOptions options_;
  Model model_;
  std::unique_ptr<Workspace> workspace_;
  Context context_;
  Mesh* mesh_ = nullptr;
  Buffer memory_;
  Scratch scratch_;
  std::vector<Tap> taps_;
  std::span<const CachePlanes> caches_;
  AttentionPlans plans_;
  /// Of one pass, by its sequences, and then by Step::shares_keys.
  std::map<int, std::array<StepGraph, 2>> graphs_;

  // Of the step that was prepared last.
  StepPart followed_;
  StepPart passed_;
  DraftPass pass_;
  const std::int32_t* slots_ = nullptr;
  int passes_ = 0;
  std::vector<SequenceSpan> spans_;
};

}  // namespace sailfin
