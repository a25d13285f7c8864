#pragma once

// The reference for the engine's paths: each request on its own, one step at a time. The models'
// tests hold that reference to transformers.

#include <vector>

#include "engine/tiny_engine.h"

namespace sailfin {

/// Every field that reaches the device, and many prompts that begin alike. Each has its index as
/// its seed.
std::vector<Request> mixed_requests();

Replies::Joined replies_alone(const std::vector<Request>& requests, bool has_tokenizer,
                              const char* overrides = "");
void expect_replies_as_if_alone(EngineCore& core, const std::vector<Request>& requests,
                                const char* overrides = "");

}  // namespace sailfin
