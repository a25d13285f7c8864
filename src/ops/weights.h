#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "core/math.h"
#include "ops/device.h"

namespace sailfin {

/// Rows of a matrix as a checkpoint holds them: on the host, row-major, perhaps unaligned.
struct WeightPart {
  /// Null asks the back end for random values, uniform in +-WeightSource::random_bound.
  const void* data = nullptr;
  DType type = DType::kFloat32;
  std::int64_t rows = 0;
  /// Holds the data if it is a copy.
  std::shared_ptr<const std::byte[]> owner;
};

/// What follows the GEMM in Ops::linear.
enum class ActivationFn : std::uint8_t {
  kNone,
  /// As Gating says. The weight has two parts of equal size, gate and then up.
  kSwiGlu,
};

/// g * sigmoid(alpha * g + cubic * g^3) * (u + up_offset), where g = min(gate, limit) and u is up,
/// held within +-limit. The defaults give silu(gate) * up.
struct Gating {
  float alpha = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;
  float cubic = 0;

  bool operator==(const Gating&) const = default;
};

/// GELU in its tanh form, since (1 + tanh(x)) / 2 is sigmoid(2 x).
inline constexpr Gating kGeluGating = {.alpha = 1.5957691216F, .cubic = 0.0713548163F};

/// What the bits of a quantized value mean.
enum class Coding : std::uint8_t {
  /// Unsigned integers, less a zero point.
  kInt4,
  kInt8,
  /// FP8, as DType::kFloat8.
  kE4M3,
  /// FP4: bit 3 is the sign, and the others choose from 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
  kE2M1,
};

constexpr int bits_of(Coding coding) {
  return coding == Coding::kInt4 || coding == Coding::kE2M1 ? 4 : 8;
}
constexpr bool is_integer(Coding coding) {
  return coding == Coding::kInt4 || coding == Coding::kInt8;
}

enum class ScaleType : std::uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  /// 2^-127 to 2^127, which E8M0 and bfloat16 both hold.
  kPowerOfTwo,
};

/// How a weight's input is meant to be rounded to FP8. A back end may leave it unrounded.
enum class InputScheme : std::uint8_t {
  kNone,
  /// Divided by QuantizedWeight::input_scale.
  kFp8Static,
  /// The others find a scale at run time, for each row or for each run of columns in it.
  kFp8PerToken,
  kFp8Per128,
  kFp8Per32,
};

inline constexpr std::int64_t kSmallestGroup = 16;
/// In QuantizedWeight::permutation: the column of codes only fills its group, and multiplies zero.
inline constexpr std::int32_t kPaddingColumn = -1;
/// The most padding of a plain run of columns, which may cut a group at either end.
inline constexpr std::int64_t kMostRunPadding = 2 * kSmallestGroup;

/// Rows of codes on the host, perhaps unaligned. They lie in several runs where a stack's parts are
/// used as the files hold them.
struct CodeRows {
  struct Run {
    std::shared_ptr<const std::uint8_t[]> bytes;
    /// Of its first row, among the bytes of all.
    std::int64_t offset = 0;
  };

  CodeRows() = default;
  CodeRows(std::shared_ptr<const std::uint8_t[]> all) : runs{{std::move(all)}} {}

  explicit operator bool() const { return !runs.empty(); }
  /// The rest of that row follows it.
  const std::uint8_t* at(std::int64_t offset) const {
    auto run = runs.rbegin();
    while (run->offset > offset) ++run;
    return run->bytes.get() + (offset - run->offset);
  }

  std::vector<Run> runs;
};

/// The whole stack of a weight's parts in compressed form:
///
///     weight[row][permutation[k]] = (value of code[row][k] - zero_points[row][g]) * scales[row][g]
///
/// with g = k / group_size. Scales for a tensor or a block are repeated in each of its rows, so
/// every part keeps its own.
struct QuantizedWeight {
  Coding coding = Coding::kInt4;
  /// [rows][row_bytes()], the low nibble first. A model that has a NaN among them never runs.
  /// Having none asks the back end for random codes, uniform over all that are not NaN.
  CodeRows codes;
  /// All columns of codes, or else a multiple of kSmallestGroup. The last group may be short.
  std::int64_t group_size = 0;
  /// [rows][groups()], all finite.
  std::vector<float> scales;
  /// The narrowest type that holds every scale exactly; WeightSource::type wins a tie.
  ScaleType scale_type = ScaleType::kFloat32;
  /// [rows][groups()], for integers alone. Empty means half of the range: 8 or 128.
  std::vector<std::uint8_t> zero_points;
  /// For each column of the codes, the column of the input that it multiplies. Empty means its own.
  /// With kPaddingColumn in it, it is longer than the input is wide.
  std::vector<std::int32_t> permutation;
  /// kNone unless the coding is kE4M3.
  InputScheme input_scheme = InputScheme::kNone;
  float input_scale = 0;

  // Each takes the width of the input.
  std::int64_t code_columns(std::int64_t columns) const {
    return permutation.empty() ? columns : std::ssize(permutation);
  }
  std::int64_t groups(std::int64_t columns) const {
    return ceil_div(code_columns(columns), group_size);
  }
  std::int64_t row_bytes(std::int64_t columns) const {
    return ceil_div(code_columns(columns) * bits_of(coding), 8);
  }
};

/// The canonical form of a weight: what checkpoint readers produce and back ends pack.
struct WeightSource {
  /// Stacked by rows. Each part is one tensor of the checkpoint, such as q, k and v.
  std::vector<WeightPart> parts;
  std::int64_t columns = 0;
  /// If it is set, the parts give only their rows. An embedding table never has it.
  std::optional<QuantizedWeight> quantized;
  /// One value for each row of the stack, or none.
  std::vector<float> bias;
  ActivationFn activation = ActivationFn::kNone;
  Gating gating;
  /// The model's type, which unquantized values are kept in.
  DType type = DType::kFloat32;
  float random_bound = 0;
  std::uint64_t random_seed = 0;

  std::int64_t rows() const {
    std::int64_t total = 0;
    for (const WeightPart& part : parts) total += part.rows;
    return total;
  }
  std::int64_t code_columns() const {
    return quantized ? quantized->code_columns(columns) : columns;
  }
};

/// How the input of a GEMM is stored. By default it is a plain matrix.
struct ActivationFormat {
  bool is_fp8 = false;
  /// On the device: the scale of all rows, for each expert. Null if each row finds its own.
  const float* fixed_scale = nullptr;

  bool operator==(const ActivationFormat&) const = default;
};

/// A weight on a device, in a layout that only its back end knows.
class Weight {
 public:
  explicit Weight(const WeightSource& source)
      : rows(source.rows()),
        columns(source.columns),
        code_columns(source.code_columns()),
        type(source.type),
        activation(source.activation),
        gating(source.gating) {}
  virtual ~Weight() = default;

  /// The width of Ops::linear's result.
  std::int64_t outputs() const { return activation == ActivationFn::kNone ? rows : rows / 2; }

  /// The format that spares Ops::linear a pass over its input. It takes a plain matrix too.
  virtual ActivationFormat input_format() const { return {}; }
  virtual bool can_write(const ActivationFormat& output) const { return !output.is_fp8; }
  /// The best format for an output that only a GEMM with `next` reads.
  ActivationFormat output_format_for(const Weight& next) const {
    const ActivationFormat wanted = next.input_format();
    return can_write(wanted) ? wanted : ActivationFormat();
  }

  const std::int64_t rows;
  /// The width of the input.
  const std::int64_t columns;
  /// The same with padding: the number of terms in each sum.
  const std::int64_t code_columns;
  const DType type;
  const ActivationFn activation;
  const Gating gating;
};

/// y = x * rsqrt(mean(x^2) + epsilon) * scale, computed in float32.
struct RmsNorm {
  /// On the device.
  const float* scale = nullptr;
  float epsilon = 0;
};

}  // namespace sailfin
