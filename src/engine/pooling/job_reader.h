#pragma once

#include "engine/pooling/pooling_job.h"
#include "engine/pooling/pooling_source.h"

namespace sailfin {

/// Applies prompts, the template, the tokenizer and truncation, as sentence-transformers does.
/// Throws RequestError, naming the field.
PoolingJob read_job(const PoolingRequest& request, const PoolingSource& source);

}  // namespace sailfin
