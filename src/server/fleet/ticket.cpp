#include "server/fleet/ticket.h"

#include <fmt/format.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <nlohmann/json.hpp>

#include <array>
#include <cstdint>
#include <limits>

#include "core/error.h"
#include "core/json_text.h"
#include "engine/images/prepared_image.h"
#include "server/constant_time.h"

namespace sailfin {
namespace {

using Bytes = std::array<unsigned char, kDigits / 2>;

std::string digits_of(const Bytes& bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

std::string signature_of(const Ticket& ticket, const Signer& signer) {
  return signer.sign({"ticket", ticket.address, std::to_string(ticket.port), ticket.lease,
                      ticket.model_digest, ticket.prompt_digest});
}

}  // namespace

std::string random_token() {
  Bytes bytes = {};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) fail("OpenSSL has no random numbers");
  return digits_of(bytes);
}

std::string Signer::sign(std::initializer_list<std::string_view> parts) const {
  std::string text;
  for (const std::string_view part : parts) {
    text.append(std::to_string(part.size())).append(":").append(part);
  }
  Bytes bytes = {};
  if (HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data(),
           nullptr) == nullptr) {
    fail("OpenSSL has no HMAC-SHA256");
  }
  return digits_of(bytes);
}

std::string Signer::digest_of(const Request& request) const {
  std::string images;
  for (const Image& image : request.images) images += bytes_of(image->digest);
  const std::string lora = request.lora ? std::to_string(request.lora->digest) : "";
  return sign({"prompt", request.cache_salt, bytes_of(request.prompt), images, lora});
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
