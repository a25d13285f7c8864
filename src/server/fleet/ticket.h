#pragma once

#include <string>

#include "core/json_field.h"
#include "distributed/secret.h"
#include "sailfin/request.h"

namespace sailfin {

/// Of the salt, the adapter and the prompt, and tells nothing of them.
std::string digest_of(const Request& request, const Signer& signer);

/// Where the pages of a prompt wait. Routers carry it as `kv_transfer_params`.
struct Ticket {
  std::string address;
  int port = 0;
  std::string lease;
  /// Of CacheAccess::describe_pages(), and of the prompt.
  std::string model_digest;
  std::string prompt_digest;

  /// Throws RequestError unless `signer` has signed it.
  static Ticket read(const JsonField& params, const Signer& signer);
  /// It has only vLLM's members, since a router may drop others.
  std::string write(const Signer& signer) const;
};

}  // namespace sailfin
