#pragma once

#include <memory>

#include "engine/request/accepted_request.h"
#include "engine/request/inbox.h"
#include "sailfin/engine.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {

/// Serves a request that has `beams`, in rounds: each beam becomes a request for one token with its
/// likeliest alternatives, and finds all but its last page in the prefix cache. So the scheduler
/// and the cache know nothing of beams. Throws Error if the inbox is closed.
///
/// `tokenizer` may be null, and must outlive the output thread.
std::unique_ptr<Submission> start_beam_search(std::shared_ptr<const AcceptedRequest> request,
                                              int dp_rank, std::shared_ptr<Inbox> inbox,
                                              const Tokenizer* tokenizer);

}  // namespace sailfin
