#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "models/partition.h"

namespace sailfin {

class Builder;
class Sublayer;
struct DraftModelSpec;
struct VisionSpec;

struct NormSpec {
  float epsilon = 0;
  /// The scale is the weight plus this, and then times `gain`.
  float offset = 0;
  float gain = 1;
};

/// Holds the settings of a sublayer of any kind: a struct with these two methods.
class SublayerSpec {
 public:
  template <typename Spec>
  SublayerSpec(const Spec& spec) : spec_(std::make_shared<Holder<Spec>>(spec)) {}

  /// Why the sublayer cannot be divided so, if it cannot.
  std::optional<std::string> obstacle(const Partition& partition) const {
    return spec_->obstacle(partition);
  }
  /// `layer` is the module that it is in, such as "model.layers.0".
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;

  /// Null unless the settings are of that type, or derive from it.
  template <typename Spec>
  const Spec* as() const {
    return dynamic_cast<const Spec*>(spec_.get());
  }

 private:
  struct Methods {
    virtual ~Methods() = default;
    virtual std::optional<std::string> obstacle(const Partition& partition) const = 0;
    virtual std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const = 0;
  };

  // With the virtual methods here, the settings stay a plain struct.
  template <typename Spec>
  struct Holder final : Methods, Spec {
    explicit Holder(const Spec& spec) : Spec(spec) {}
    std::optional<std::string> obstacle(const Partition& partition) const override {
      return Spec::obstacle(partition);
    }
    std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const override {
      return Spec::build(builder, layer);
    }
  };

  std::shared_ptr<const Methods> spec_;
};

/// The sublayers of one of the checkpoint's layers, in the order in which they run.
using LayerSpec = std::vector<SublayerSpec>;

enum class MarkovGate : std::uint8_t { kNone, kGated, kRecurrent };

/// How a drafter gets from its logits to drafts. By default each row gives its best token.
struct DraftChoiceSpec {
  // DFlash2 picks among each row's best candidates, by the token before.
  std::int32_t selector_rank = 0;
  std::int32_t candidates = 0;
  // DSpark adds to each row's logits, by the token before.
  std::int32_t markov_rank = 0;
  MarkovGate markov_gate = MarkovGate::kNone;
};

/// A decoder-only model, in terms that belong to no family. See describe_model().
struct ModelSpec {
  /// Such as "LlamaForCausalLM".
  std::string architecture;
  /// The type that the checkpoint says it was saved in.
  std::optional<DType> saved_type;

  std::int32_t vocab_size = 0;
  std::int32_t hidden_size = 0;
  /// The longest context that the model is made for.
  std::int32_t max_length = 0;
  std::vector<LayerSpec> layers;
  /// The one after the last layer.
  NormSpec norm;
  bool has_tied_embeddings = false;
  /// Multiplies the embeddings, once it is rounded to the model's type.
  float embedding_scale = 1;
  /// As in CapLogitsArgs, or zero.
  float logit_cap = 0;
  /// Null unless the config says that the checkpoint has one. See describe_mtp().
  std::shared_ptr<const DraftModelSpec> mtp;
  /// Null unless it is served with images. See describe_vision().
  std::shared_ptr<const VisionSpec> vision;

  // For drafters.
  std::optional<DraftChoiceSpec> draft_choice;
  /// The rows of the head. If they are fewer than the tokens, the tensor "d2t" says which they are.
  std::optional<std::int32_t> head_size;
  // Whether it takes those of ModelOptions, and has none.
  bool borrows_embeddings = false;
  bool borrows_head = false;
  /// The width of those embeddings, if it is not its own. The first sublayer then gets them as its
  /// input, without a norm or a sum over the TP ranks, and makes the residual of them.
  std::optional<std::int32_t> embedding_size;
  /// What the names of all modules but the head start with.
  std::string body = "model.";
  // If they have names of their own.
  std::optional<std::string> first_layer_module;
  std::optional<std::string> final_norm_module;
  std::optional<std::string> head_module;
  /// Whether its tensors lie among those of its target.
  bool shares_files = false;

  /// What checkpoints call that layer.
  std::string layer_module(std::size_t layer) const;
  std::string embeddings_module() const { return body + "embed_tokens"; }

  /// Whether the user set the number of layers, so that the checkpoint may hold further ones.
  bool may_drop_layers = false;
  /// What else a checkpoint may hold that the model does not read.
  std::vector<std::string> unused_modules;
  /// Lines for the log, once the model is loaded.
  std::vector<std::string> notes;

  /// The first sublayer that is as() such, or null.
  template <typename Spec>
  const Spec* find() const {
    for (const LayerSpec& layer : layers) {
      for (const SublayerSpec& sublayer : layer) {
        if (const Spec* spec = sublayer.as<Spec>()) return spec;
      }
    }
    return nullptr;
  }

  bool is_recurrent() const;
  bool has_experts() const;
  bool has_shared_experts() const;
  /// How many of a layer's experts a rank holds, whole or in part.
  std::int64_t local_experts(const Partition& partition) const;
};

/// Why the model cannot be divided so, if it cannot.
std::optional<std::string> obstacle(const ModelSpec& model, const Partition& partition);

}  // namespace sailfin
