#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/quant/scheme.h"
#include "core/range.h"
#include "ops/weights.h"

namespace sailfin {

class Format;

enum class LoadFormat {
  kSafetensors,
  /// Random weights of the right shapes. No weight file is read.
  kDummy,
};

/// Takes a value of `--load-format`. Throws Error, listing the valid ones.
LoadFormat parse_load_format(std::string_view name);

/// A linear layer or an embedding of the checkpoint.
struct Module {
  /// Without ".weight" or ".bias".
  std::string name;
  std::int64_t rows = 0;
  /// The rows to keep, if not all.
  std::optional<Range> share;
  /// Some of the rows, in the order in which they are wanted. If there are any, `share` is of them.
  std::vector<std::int32_t> picked;

  Range kept() const {
    return share.value_or(Range{0, picked.empty() ? rows : std::ssize(picked)});
  }
};

enum class WeightRole : std::uint8_t {
  kLayer,
  /// One expert's projection.
  kExpert,
  /// Small, such as that which chooses experts. Quantized only if the checkpoint has it so.
  kRouter,
  /// Quantized only if the checkpoint has it so.
  kHead,
  /// Never quantized, even if it is the head too.
  kEmbedding,
  /// Of a vision tower. Quantized only if the checkpoint's files have it so.
  kTower,
  /// What expands a latent. It is also used transposed, so a quantized one is dequantized.
  kLatent,
};

/// A tensor of [rows][columns] that holds several modules, as transformers 5 can save them.
struct StackedTensor {
  std::string tensor;
  /// Unless there are no experts, it is [experts][rows][columns], and the modules are this one's.
  std::int64_t index = 0;
  std::int64_t experts = 0;
  /// As in gpt-oss: the modules' rows alternate, and unquantized it is [experts][columns][rows].
  bool is_interleaved = false;
};

/// Modules that take the same input, and become one weight.
struct WeightRequest {
  /// What other engines call the whole, such as "model.layers.0.self_attn.qkv_proj". All
  /// experts of a layer have one name.
  std::string name;
  std::vector<Module> modules;
  /// Takes the place of the modules if the files have its tensor, or that in MXFP4.
  std::optional<StackedTensor> stacked;
  WeightRole role = WeightRole::kLayer;
  std::int64_t columns = 0;
  /// The inputs to keep, if not all. The bias goes with the share that starts at zero.
  std::optional<Range> column_share;
  /// Names the module that takes the result. If that has act-order, the rows come in the order of
  /// its sorted columns, and the modules' shares are of that order.
  std::optional<std::string> sorted_for;
  /// Whether the input comes from such a weight. `column_share` is then of the sorted columns.
  bool has_sorted_input = false;
  bool has_bias = false;
  ActivationFn activation = ActivationFn::kNone;
  Gating gating;
  /// The type to keep the values in.
  DType type = DType::kFloat32;
  /// Dummy values are this many times as large as those that keep an input's variance.
  float dummy_gain = 1;
  /// For a convolution, the shape of a row in the files, whose sizes of 1 may be left out. Zeros
  /// fill the row up to `columns`. It is never quantized.
  std::vector<std::int64_t> kernel;

  std::int64_t rows() const;
  std::int64_t kept_rows() const;
  Range kept_columns() const { return column_share.value_or(Range{0, columns}); }
  bool keeps_bias() const { return has_bias && kept_columns().first == 0; }
};

/// As in LayerCache.
struct CacheScales {
  float key = 1;
  float value = 1;
};

/// Turns a checkpoint's tensors into canonical weights. A tensor that is missing, or has the wrong
/// shape or type, is an Error that names it.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// How read_weight will have it quantized, if at all. It reads no values.
  virtual std::optional<Scheme> scheme_of(const WeightRequest& request) const = 0;
  /// Gives the share that the request keeps. The result may point into this object. A share of no
  /// rows costs next to nothing, and still has its tensors checked.
  virtual WeightSource read_weight(const WeightRequest& request) = 0;
  /// The order that WeightRequest::sorted_for gives each module's rows. Empty means their own.
  virtual std::vector<std::int32_t> row_order(const WeightRequest& request) = 0;
  /// Dummy weights give `dummy_value` for all of it.
  virtual std::vector<float> read_floats(const std::string& tensor,
                                         const std::vector<std::int64_t>& shape,
                                         float dummy_value) = 0;
  /// Dummy weights give zeros.
  virtual std::vector<std::int64_t> read_integers(const std::string& tensor, std::int64_t size) = 0;
  /// For the attention `module`. Ones, if the files have none or the cache is not FP8.
  virtual CacheScales read_cache_scales(const std::string& module, DType cache_type) = 0;

  /// A short hash that hosts compare to know that they have the same weights. It is cheap, and
  /// counts as reading no tensor.
  virtual std::string fingerprint() const = 0;
  /// Whether the files hold a weight for `module`.
  virtual bool holds(const std::string& module) const = 0;
  /// Whether the files hold weights for both modules, and they are not the same.
  virtual bool differ(const std::string& module, const std::string& other) const = 0;
  /// Lets the tensors of `module` and of those within it go unread. False if there are none.
  virtual bool skip(const std::string& module) = 0;
  /// Throws Error if what was read has since turned out to be faulty.
  virtual void check_values() {}
  /// Throws Error if a tensor was neither read nor skipped, as the model would then be another one,
  /// if a file has changed since it was opened, or if `check_values` would.
  virtual void finish() = 0;
};

/// Maps the folder's weight files and checks their headers. `format` is null unless the checkpoint
/// is quantized. Throws Error.
std::unique_ptr<TensorSource> open_tensor_source(const std::filesystem::path& folder,
                                                 LoadFormat load_format,
                                                 std::shared_ptr<const Format> format = nullptr);

}  // namespace sailfin
