#include "engine/draft/draft_source.h"

#include <algorithm>
#include <utility>

#include "checkpoint/hub/model_folder.h"
#include "checkpoint/quant/formats/format.h"
#include "checkpoint/quant/online_source.h"
#include "core/error.h"
#include "models/model.h"

namespace sailfin {
namespace {

bool is_block_drafter(const Config& config) {
  const auto names_one = [](const std::string& name) {
    return name.find("DFlash") != std::string::npos || name.find("DSpark") != std::string::npos;
  };
  return config.has("dflash_config") ||
         std::ranges::any_of(config.texts("architectures").value_or(std::vector<std::string>()),
                             names_one);
}

DraftMethod method_of(const Config& config, DraftMethod asked) {
  config.one_of("speculators_model_type", {"eagle3"});
  if (asked == DraftMethod::kDflash || is_block_drafter(config)) {
    fail(
        "DFlash and DSpark drafters are not supported; use an EAGLE-3 head, a draft model or "
        "ngram");
  }
  if (asked == DraftMethod::kEagle3) return asked;
  if (!is_eagle3(config)) return DraftMethod::kDraftModel;
  if (asked == DraftMethod::kDraftModel) {
    fail("the drafter is an EAGLE-3 head, but its method is draft_model; make that eagle3");
  }
  return DraftMethod::kEagle3;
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

std::shared_ptr<const DraftSource> DraftSource::find(const EngineOptions& options,
                                                     const ModelSpec& target) {
  const Speculation asked = read_speculation(options);
  if (asked.method == DraftMethod::kMtp) {
    fail(
        "the speculative method is mtp, but Sailfin has no MTP head for {}; use ngram, an EAGLE-3 "
        "head or a draft model",
        target.architecture);
  }
  if (asked.model.empty()) return nullptr;
  return std::make_shared<DraftSource>(options, asked, target);
}

DraftSource::DraftSource(const EngineOptions& options, const Speculation& asked,
                         const ModelSpec& target)
    : load_format_(parse_load_format(options.load_format)),
      folder_(find_model_folder({.model = asked.model,
                                 .revision = asked.revision,
                                 .needs_weights = load_format_ != LoadFormat::kDummy})),
      file_(read_config(folder_, "")),
      method_(method_of(file_, asked.method)),
      quantizes_(asked.quantization == "fp8"),
      spec_(method_ == DraftMethod::kEagle3 ? describe_eagle3(file_, *open_files(), target)
                                            : DraftModelSpec{describe_model(file_)}) {
  check_vocabulary(spec_.model, target);
}

std::unique_ptr<TensorSource> DraftSource::open_weights() const {
  if (!quantizes_) return open_files();
  return create_online_source(
      open_files(), {.format = OnlineFormat{"ptpc_fp8", dynamic_fp8()}, .converts_head = true});
}

std::unique_ptr<TensorSource> DraftSource::open_files() const {
  return open_tensor_source(folder_, load_format_, read_format(folder_, file_));
}

}  // namespace sailfin
