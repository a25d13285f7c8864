#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/draft/drafter.h"
#include "engine/worker/decode_graph.h"

namespace sailfin {

/// How a rank runs a drafter beside its share of the target: divided within the TP group if it can
/// be, and otherwise whole. DP ranks draft each on their own.
ModelOptions drafter_options(const ModelSpec& drafter, ModelOptions target);

/// Drafts one token after another with a small model, which has layers of its own in the cache.
///
///   first pass     the rows of the step, which brings its cache up to date
///   later passes   a row for each sequence that drafts, in a graph
///
/// A head that taps the target gets its first draft from the first pass. A plain model needs one
/// more, for the newest token.
class ModelDrafter final : public Drafter {
 public:
  explicit ModelDrafter(const Rank& rank);

  /// The device memory that one takes beside the weights and the cache. Throws Error if it cannot
  /// run in the target's layout.
  static std::size_t step_memory(const Settings& settings, const ModelSpec& target,
                                 const ModelOptions& target_options);

  void join(Mesh& mesh) override;
  void use_cache(std::span<const CachePlanes> layers) override;
  void capture_graphs() override;
  std::span<const Tap> taps() const override { return taps_; }
  void prepare(const StepOrder& order) override;
  void draft(const PackedStep& step, SampleResult* results) override;

 private:
  /// The memory beside the model's own.
  struct Scratch {
    /// Places it from `start` on, which may be null. Returns the size of it all.
    std::size_t lay_out(const DraftModelSpec& spec, std::int64_t tap_width,
                        const ModelOptions& options, std::byte* start);

    Matrix taps;
    Matrix fed_back;
    std::int32_t* next_tokens = nullptr;
    std::int32_t* last_rows = nullptr;
    /// All zeros, which is a greedy draw.
    SampleRow* sample_rows = nullptr;
  };

  bool is_head() const { return !spec_.taps.empty(); }
  StepPart part_for(std::span<const SequenceSpan> spans, Step step, SectionWriter& writer) const;
  void run_first_pass(const PackedStep& step);
  /// Gives the logits.
  Matrix run_later_pass();
  Matrix finish_pass(int rows);
  void draw(const Matrix& logits);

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
  /// What the draws report, which nothing reads.
  Buffer results_;
  /// By their rows.
  std::map<int, DecodeGraph> graphs_;

  AttentionPlans plans_;
  std::size_t capacity_;
  /// One for each step in flight.
  std::vector<Buffer> host_buffers_;
  Buffer step_buffer_;
  std::size_t prepared_ = 0;

  // Of the step that was prepared last.
  StepPart first_;
  StepPart later_;
  int source_count_ = 0;
  int drafts_ = 0;
  PlaceDraftsArgs placing_;
};

}  // namespace sailfin
