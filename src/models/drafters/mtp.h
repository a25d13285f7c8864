#pragma once

#include <memory>
#include <string>

#include "models/drafters/draft_model_spec.h"

namespace sailfin {

/// The modules of a family's MTP head.
struct MtpNames {
  std::string embedding_norm;
  std::string hidden_norm;
  /// It reads [normed embedding, normed hidden state].
  std::string projection;
  std::string layer;
  std::string final_norm;
};

/// For ModelSpec::mtp, once the rest of `target` is set: a head with the sublayers of `layer`,
/// which reads the target's output and shares its embeddings and its lm_head. Of several modules,
/// the first gives all drafts.
std::shared_ptr<const DraftModelSpec> describe_mtp(const ModelSpec& target, LayerSpec layer,
                                                   const MtpNames& names);

}  // namespace sailfin
