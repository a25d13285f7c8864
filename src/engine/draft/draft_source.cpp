#include "engine/draft/draft_source.h"

#include <utility>

#include "checkpoint/hub/model_folder.h"
#include "checkpoint/quant/formats/format.h"
#include "checkpoint/quant/online_source.h"
#include "checkpoint/tensors/forwarding_source.h"
#include "core/error.h"
#include "models/drafters/dflash.h"
#include "models/drafters/eagle3.h"
#include "models/drafters/gemma4_assistant.h"
#include "models/layers/vocabulary.h"
#include "models/model.h"

namespace sailfin {
namespace {

/// A drafter's tensors, with a module of the target's as their head.
class WithTargetHead final : public ForwardingSource {
 public:
  WithTargetHead(std::unique_ptr<TensorSource> own, std::unique_ptr<TensorSource> target,
                 std::string module)
      : ForwardingSource(std::move(own)), target_(std::move(target)), module_(std::move(module)) {}

  std::optional<Scheme> scheme_of(const WeightRequest& request) const override {
    return request.name == kHeadModule ? target_->scheme_of(renamed(request))
                                       : source_->scheme_of(request);
  }
  WeightSource read_weight(const WeightRequest& request) override {
    return request.name == kHeadModule ? target_->read_weight(renamed(request))
                                       : source_->read_weight(request);
  }

 private:
  WeightRequest renamed(WeightRequest request) const {
    request.modules.front().name = module_;
    if (module_ != kHeadModule) request.role = WeightRole::kEmbedding;
    return request;
  }

  std::unique_ptr<TensorSource> target_;
  std::string module_;
};

DraftMethod method_of(const Config& config, const Speculation& asked) {
  using enum DraftMethod;
  if (asked.is_default || asked.method == kMtp) return kMtp;
  config.one_of("speculators_model_type", {"eagle3", "dflash", "dflash2", "dspark"});
  DraftMethod found = kDraftModel;
  if (is_gemma4_assistant(config)) {
    found = kMtp;
  } else if (is_dflash(config)) {
    found = kDflash;
  } else if (is_eagle3(config) || asked.method == kEagle3) {
    // The original code saves a head as a plain Llama.
    found = kEagle3;
  }
  if (asked.method == kFromCheckpoint || asked.method == found) return found;
  fail("the speculative method is {}, but the drafter's config.json is that of {}; make it that",
       name_of(asked.method), name_of(found));
}

const DraftModelSpec& mtp_of(const ModelSpec& model) {
  if (model.mtp) return *model.mtp;
  fail(
      "the speculative method is mtp, but this {} has no MTP head that Sailfin reads; use ngram, "
      "or name a drafter as model",
      model.architecture);
}

DraftModelSpec describe(DraftMethod method, const CheckpointFiles& files, const ModelSpec& target) {
  if (method == DraftMethod::kEagle3) return describe_eagle3(files.file, *files.open(), target);
  if (method == DraftMethod::kDflash) return describe_dflash(files.file, *files.open(), target);
  if (is_gemma4_assistant(files.file)) return describe_gemma4_assistant(files.file, target);
  const ModelSpec model = describe_model(files.file);
  if (method == DraftMethod::kDraftModel) return {model};
  DraftModelSpec head = mtp_of(model);
  if (model.hidden_size != target.hidden_size || model.vocab_size != target.vocab_size) {
    fail("the MTP head has a width of {} and {} tokens, but the model has {} and {}; use its own",
         model.hidden_size, model.vocab_size, target.hidden_size, target.vocab_size);
  }
  head.taps = {static_cast<std::int32_t>(target.layers.size())};
  return head;
}

/// The models of one family pad their vocabularies to different sizes.
void check_vocabulary(const ModelSpec& drafter, const ModelSpec& target) {
  const int padding = target.vocab_size - drafter.vocab_size;
  constexpr int kTokensForOneOfPadding = 128;
  if (padding >= 0 && padding <= target.vocab_size / kTokensForOneOfPadding) return;
  fail(
      "the drafter has a vocabulary of {} tokens, but the model has {}; use a drafter with the "
      "model's tokenizer",
      drafter.vocab_size, target.vocab_size);
}

}  // namespace

std::unique_ptr<TensorSource> CheckpointFiles::open() const {
  return open_tensor_source(folder, load_format, read_format(folder, file));
}

std::shared_ptr<const DraftSource> DraftSource::find(const EngineOptions& options,
                                                     const CheckpointFiles& target_files,
                                                     const ModelSpec& target) {
  const Speculation asked = read_speculation(options);
  const auto from = [&](CheckpointFiles files) {
    return std::make_shared<DraftSource>(asked, std::move(files), target_files, target);
  };
  if (asked.model.empty()) {
    const bool takes_mtp =
        asked.is_default ? target.mtp != nullptr : asked.method == DraftMethod::kMtp;
    return takes_mtp ? from(target_files) : nullptr;
  }
  const auto from_folder = [&](const std::filesystem::path& folder, LoadFormat load_format) {
    return from({folder, read_config(folder, ""), load_format});
  };
  const auto judge = [&](const std::filesystem::path& folder) {
    from_folder(folder, LoadFormat::kDummy);
  };
  return from_folder(
      find_model_folder({.model = asked.model,
                         .revision = asked.revision,
                         .needs_weights = target_files.load_format != LoadFormat::kDummy,
                         .before_weights = judge}),
      target_files.load_format);
}

DraftSource::DraftSource(const Speculation& asked, CheckpointFiles files,
                         CheckpointFiles target_files, const ModelSpec& target)
    : files_(std::move(files)),
      target_files_(std::move(target_files)),
      method_(method_of(files_.file, asked)),
      quantizes_(asked.quantization.value_or("fp8") == "fp8"),
      spec_(describe(method_, files_, target)) {
  check_vocabulary(spec_.model, target);
  if (spec_.model.is_recurrent()) {
    fail("a draft model with a recurrent state is not supported; use another, or ngram");
  }
  if (!spec_.model.draft_choice) spec_.model.draft_choice.emplace();
  // The head is much of what a pass reads, so a quantized copy is worth its memory.
  if (!quantizes_ || !std::exchange(spec_.model.borrows_head, false)) return;
  const bool is_tied = target.has_tied_embeddings && !target_files_.open()->holds(kHeadModule);
  copied_head_ = is_tied ? target.embeddings_module() : kHeadModule;
}

std::unique_ptr<TensorSource> DraftSource::open_weights() const {
  std::unique_ptr<TensorSource> tensors = files_.open();
  if (!quantizes_) return tensors;
  if (copied_head_) {
    tensors =
        std::make_unique<WithTargetHead>(std::move(tensors), target_files_.open(), *copied_head_);
  }
  return create_online_source(
      std::move(tensors), {.format = OnlineFormat{"ptpc_fp8", dynamic_fp8()}, .is_drafter = true});
}

}  // namespace sailfin
