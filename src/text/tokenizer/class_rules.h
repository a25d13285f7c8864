#pragma once

#include <filesystem>

#include "core/json_field.h"
#include "text/tokenizer/read_pipeline.h"

namespace sailfin::tokenizing {

/// read_steps(), with what transformers changes on account of `settings`, which is the
/// tokenizer_config.json in `folder`. Throws Error for a setting that is not supported.
Steps read_steps_as_transformers(const JsonField& file, const JsonField& settings,
                                 const std::filesystem::path& folder);

}  // namespace sailfin::tokenizing
