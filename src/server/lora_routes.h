#pragma once

#include <span>
#include <string>

#include "core/json_field.h"
#include "server/api.h"

// The routes that change which LoRA adapters a server has.

namespace sailfin {

/// Turns them on.
inline constexpr const char* kLoraUpdatesVariable = "VLLM_ALLOW_RUNTIME_LORA_UPDATING";

ResponsePart lora_updates_are_off();

// Both throw RequestError.
ResponsePart load_lora_adapter(Engine& engine, const ApiOptions& options, const JsonField& fields);
ResponsePart unload_lora_adapter(Engine& engine, const ApiOptions& options,
                                 const JsonField& fields);

/// Throws RequestError if the base model has that name, so that no request could reach the adapter.
void check_lora_name(const std::string& name, std::span<const std::string> model_names);

}  // namespace sailfin
