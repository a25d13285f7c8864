#include "server/request/transfer_params.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace sailfin {

Phase read_phase(const JsonField& fields, const TransferRules& rules) {
  if (fields.object(kTransferField) == nullptr) return Phase::kWhole;
  const JsonField params = fields[kTransferField];
  if (const JsonField ids = params["prompt_token_ids"]; ids.is_present()) {
    if (!rules.is_chat) ids.refuse("is only for a chat: give the ids as the prompt");
    if (!rules.takes_prompt_ids) {
      reject(kTransferField, "{} needs a server with --enable-prompt-token-ids; leave it out",
             kTransferField);
    }
  }
  if (!rules.offers && !rules.fetches) {
    if (!params.unknown_key({"prompt_token_ids"})) return Phase::kWhole;
    reject(kTransferField,
           "{} is not supported on this server: it may only have a chat's prompt_token_ids, unless "
           "the server has --kv-transfer-config",
           kTransferField);
  }
  // Routers add members of their own, which ask for nothing.
  const bool is_prefill = params.boolean("do_remote_decode").value_or(false);
  const bool is_decode = params.boolean("do_remote_prefill").value_or(false);
  if (is_prefill && is_decode)
    params.refuse("must not have both do_remote_decode and do_remote_prefill");
  if ((is_prefill && !rules.offers) || (is_decode && !rules.fetches)) {
    params.refuse(fmt::format("needs a server whose kv_role is kv_both or {}",
                              is_prefill ? "kv_producer" : "kv_consumer"));
  }
  if (is_prefill && fields.boolean("stream").value_or(false)) {
    reject("stream",
           "stream must be false with do_remote_decode, as only a whole reply has a ticket");
  }
  if (is_prefill) return Phase::kPrefill;
  return is_decode ? Phase::kDecode : Phase::kWhole;
}

bool has_ticket(const JsonField& fields) {
  const JsonField params = fields[kTransferField];
  if (!params.is_object()) return false;
  const Json* asked = params.find("do_remote_prefill");
  return asked != nullptr && *asked == true;
}

}  // namespace sailfin
