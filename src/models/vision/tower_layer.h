#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/builder.h"
#include "models/vision/vision_spec.h"

namespace sailfin {

/// A product over more rows goes in parts, which bounds the workspace.
inline constexpr std::int32_t kMostProductRows = 16384;

/// The memory of a tower, with a row for each patch. Each user narrows it as it needs.
struct TowerBuffers {
  Matrix residual;
  /// Between two layers, it and the residual are all that counts.
  Matrix normed;
  Matrix wide;
  Matrix partial;
  /// As RotateHeadsArgs::rotations.
  Matrix rotations;
  // Around a product that has bounds.
  Matrix bounded_input;
  Matrix unbounded_output;
};

/// One run of some patches through a tower.
struct TowerPass {
  /// So many columns of a buffer, for the patches.
  Matrix rows_of(const Matrix& buffer, std::int64_t columns) const {
    return {buffer.data, buffer.type, patches, columns};
  }
  void multiply(const Matrix& input, const Weight* weight, const Matrix& output,
                std::optional<Gelu> gelu = std::nullopt) const;

  Ops& ops;
  const Context& context;
  const TowerBuffers& buffers;
  std::int64_t patches = 0;
  PackedSequences tiles;
};

/// Asks for a tower's tensors by the names that the checkpoint has for them.
struct TowerBuilder {
  std::string name_of(const std::string& module) const;
  const Weight* linear(const std::string& module, std::int64_t rows, std::int64_t columns,
                       bool has_bias) const;
  LayerNorm layer_norm(const std::string& module, std::int64_t width) const;

  Builder& builder;
  const TowerSpec& spec;
};

/// Attention within each tile, and an MLP.
class TowerLayer {
 public:
  TowerLayer(const TowerBuilder& tower, std::int32_t index);

  /// Gives the first layer its input.
  void begin(const TowerPass& pass) const;
  /// Also gives `next` its input, unless that is null.
  void run(const TowerPass& pass, const TowerLayer* next) const;

 private:
  /// The norms around a sublayer: the first, or else the other two.
  struct Norms {
    LayerNorm before;
    RmsNorm rms_before;
    RmsNorm rms_after;
  };

  /// As in ClampValuesArgs.
  struct Bounds {
    const float* least = nullptr;
    const float* most = nullptr;
  };

  struct Product {
    const Weight* weight = nullptr;
    Bounds input;
    Bounds output;
  };
  /// Their outputs lie side by side. Without bounds, there is only one.
  using Products = std::vector<Product>;

  Norms load_norms(const TowerBuilder& tower, const std::string& before, const char* after) const;
  Products load_products(const TowerBuilder& tower, std::vector<Module> modules,
                         std::int64_t columns, bool is_gated = false) const;
  void load_head_norms(const TowerBuilder& tower);
  void project(const TowerPass& pass, const Products& products, const Matrix& input,
               const Matrix& output) const;
  /// From TowerBuffers::normed to the input of the MLP's last product.
  Matrix activate(const TowerPass& pass) const;
  /// Adds TowerBuffers::partial, which the sublayer with `own` norms has written.
  void end_sublayer(const TowerPass& pass, const Norms& own, const Norms& next) const;

  const TowerSpec& spec_;
  std::string module_;
  Norms attention_norms_;
  Norms mlp_norms_;
  Products qkv_;
  Products attention_output_;
  Products up_;
  Products down_;
  /// Only its norms are set.
  RotateHeadsArgs head_norms_;
};

}  // namespace sailfin
