#pragma once

// Random layers of experts and batches for them, and calls of Ops::moe that are checked in full.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/moe_reference.h"
#include "backends/quantized_layer.h"
#include "core/range.h"

namespace sailfin::harness {

/// An expert's static input scales, for a form that has them.
struct InputScales {
  /// A power of two, so that inputs stay exact.
  float gate_up = 0;
  float down = 0;
};

struct MoeShape {
  LocalExpertCount experts;
  int hidden = 0;
  int intermediate = 0;
  /// Unset means the model's type.
  std::optional<Form> form;
  /// Empty means random ones, which clip nothing of a batch from make_batch.
  std::vector<InputScales> input_scales;
  /// As QuantizedShape::padding.
  int down_padding = 0;
  Gating gating;
  bool has_biases = false;
};

struct MoeLayer {
  MoeShape shape;
  std::vector<HostExpert> experts;
  std::unique_ptr<ExpertWeights> gate_up;
  std::unique_ptr<ExpertWeights> down;
};

enum class Shared : std::uint8_t { kNone, kApart, kInOutput };

/// Rows that are copies of a few distinct tokens. The reference runs once for each token, and so
/// every value of a large call can be checked. A token with a NaN may give anything.
struct MoeBatch {
  // One row, or entry, for each token.
  HostMatrix inputs;
  HostMatrix logits;
  HostMatrix shared;
  /// Empty means that the call has no cache slots.
  std::vector<bool> is_padding;

  /// The token in each row of the call.
  std::vector<std::int32_t> rows;
  /// The rows that the shared experts' output is for. Unset means all.
  std::optional<Range> shared_rows;
};

struct BatchShape {
  int rows = 0;
  /// At most `rows`, which zero means. Each appears at least once.
  int tokens = 0;
  /// Logits are uniform in +-spread.
  float spread = 2;
  /// Global experts whose logits are raised above all others.
  std::vector<std::int32_t> favoured;
};

/// A workspace, and memory for the arguments of any call that it serves.
struct MoeMemory {
  Context context;
  Matrix input;
  Matrix shared;
  Matrix output;
  float* logits = nullptr;
  float* selection_bias = nullptr;
  std::int32_t* expert_map = nullptr;
  std::int32_t* cache_slots = nullptr;
};

class MoeRunner : public QuantizedTest {
 protected:
  /// The sources are spoiled before the weights are used. Sets the form of later batches.
  MoeLayer make_experts(const MoeShape& shape);
  /// The routes are clear, and the tokens differ in size so that their FP8 scales do.
  MoeBatch make_batch(const MoeLayer& layer, const HostRouting& routing, const BatchShape& shape);
  /// Puts the local experts in random places.
  std::vector<std::int32_t> make_map(GlobalExpertCount global, LocalExpertCount local);

  /// Exactly as large as such a call needs.
  static WorkspaceNeeds needs_of(const MoeLayer& layer, const Routing& routing, int rows);
  MoeMemory make_memory(const WorkspaceNeeds& needs);
  /// Fills the memory, and poisons the output.
  MoeArgs load(const MoeMemory& memory, const MoeLayer& layer, const HostRouting& routing,
               const MoeBatch& batch, Shared shared);

  /// For each token, or nothing for one with a NaN.
  std::vector<std::vector<Expected>> expected_tokens(const MoeLayer& layer,
                                                     const HostRouting& routing,
                                                     const MoeBatch& batch, Shared shared);
  /// Also checks that the rows after the output are untouched.
  void compare_output(const MoeArgs& args, const MoeLayer& layer, const HostRouting& routing,
                      const MoeBatch& batch, Shared shared);
  /// One call, in memory of its own.
  void check_call(const MoeLayer& layer, const HostRouting& routing, const MoeBatch& batch,
                  Shared shared = Shared::kNone);

 private:
  /// `bytes` holds the values of an unquantized source.
  WeightSource make_projection(const QuantizedShape& shape, bool is_quantized, HostMatrix& values,
                               std::vector<std::byte>& bytes);
  void upload_rows(const Matrix& target, const HostMatrix& tokens,
                   const std::vector<std::int32_t>& rows);
};

}  // namespace sailfin::harness
