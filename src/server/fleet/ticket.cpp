#include "server/fleet/ticket.h"

#include <nlohmann/json.hpp>

#include <cstdint>
#include <limits>

#include "core/constant_time.h"
#include "core/error.h"
#include "core/json_text.h"
#include "engine/images/prepared_image.h"

namespace sailfin {
namespace {

std::string signature_of(const Ticket& ticket, const Signer& signer) {
  return signer.sign({"ticket", ticket.address, std::to_string(ticket.port), ticket.lease,
                      ticket.model_digest, ticket.prompt_digest});
}

}  // namespace

std::string digest_of(const Request& request, const Signer& signer) {
  std::string images;
  for (const Image& image : request.images) images += bytes_of(image->digest);
  const std::string lora = request.lora ? std::to_string(request.lora->digest) : "";
  return signer.sign({"prompt", request.cache_salt, bytes_of(request.prompt), images, lora});
}

Ticket Ticket::read(const JsonField& params, const Signer& signer) {
  const std::string& id = params["remote_request_id"].text();
  const auto part = [&](std::size_t index) {
    return id.size() == 3 * kDigits ? id.substr(index * kDigits, kDigits) : "";
  };
  Ticket ticket = {.address = params["remote_host"].text(),
                   .port = static_cast<int>(
                       params["remote_port"].integer(1, std::numeric_limits<std::uint16_t>::max())),
                   .lease = part(0),
                   .model_digest = params["remote_engine_id"].text(),
                   .prompt_digest = part(1)};
  if (!are_equal(part(2), signature_of(ticket, signer))) {
    params.refuse(
        "is not signed with this server's secret: pass on the prefill server's unchanged, and give "
        "both servers the same secret");
  }
  return ticket;
}

std::string Ticket::write(const Signer& signer) const {
  return to_text({{"do_remote_prefill", true},
                  {"do_remote_decode", false},
                  {"remote_engine_id", model_digest},
                  {"remote_request_id", lease + prompt_digest + signature_of(*this, signer)},
                  {"remote_block_ids", Json::array()},
                  {"remote_host", address},
                  {"remote_port", port}});
}

}  // namespace sailfin
