#include "server/fleet/event_batch.h"

#include <openssl/sha.h>
#include <nlohmann/json.hpp>

#include <chrono>
#include <climits>
#include <deque>
#include <span>
#include <utility>

#include "core/json.h"
#include "server/request/scheduling_params.h"

namespace sailfin {
namespace {

using Change = CacheChanges::Change;
using Kind = CacheChanges::Kind;
using Run = std::deque<const Change*>;

/// Pages are computed from the head, but move between tiers from the tail.
Run take_run(std::span<const Change>& rest) {
  Run run = {&rest.front()};
  for (const Change& next : rest.subspan(1)) {
    if (next.kind != run.front()->kind || next.tier != run.front()->tier) break;
    if (next.kind != Kind::kStored || next.parent == run.back()->hash) {
      run.push_back(&next);
    } else if (next.hash == run.front()->parent) {
      run.push_front(&next);
    } else {
      break;
    }
  }
  rest = rest.subspan(run.size());
  return run;
}

BlockHash sha256_of_cbor(const Json& value) {
  const std::vector<std::uint8_t> bytes = Json::to_cbor(value);
  BlockHash hash = {};
  SHA256(bytes.data(), bytes.size(), hash.data());
  return hash;
}

Json json_of(const BlockHash& hash, bool is_short) {
  if (!is_short) return Json::binary({hash.begin(), hash.end()});
  std::uint64_t number = 0;
  for (const std::uint8_t byte : std::span(hash).last(sizeof(number)))
    number = number << CHAR_BIT | byte;
  return number;
}

Json event_of(const Run& run, const CacheChanges& changes, const EventFormat& format) {
  const Change& first = *run.front();
  if (first.kind == Kind::kCleared) return {{"type", "AllBlocksCleared"}};
  Json event = {{"type", first.kind == Kind::kStored ? "BlockStored" : "BlockRemoved"},
                {"block_hashes", Json::array()},
                {"group_idx", 0},
                {"medium", first.tier == CacheChanges::Tier::kDevice ? "GPU" : "CPU"}};
  for (const Change* page : run)
    event["block_hashes"].push_back(json_of(page->hash, format.has_short_hashes));
  if (first.kind == Kind::kRemoved) return event;

  event["parent_block_hash"] =
      first.parent ? json_of(*first.parent, format.has_short_hashes) : Json();
  event["block_size"] = format.page_size;
  event["kv_cache_spec_kind"] = changes.window > 0 ? "sliding_window" : "full_attention";
  if (changes.window > 0) event["kv_cache_spec_sliding_window"] = changes.window;
  const CacheScope scope = CacheScope::parse(first.scope);
  const bool has_lora = scope.lora_id > 0;
  event["lora_id"] = has_lora ? Json(scope.lora_id) : Json();
  event["lora_name"] = has_lora ? Json(scope.lora_name) : Json();
  if (const std::string_view salt = plain_salt(scope.salt); has_lora || !salt.empty()) {
    Json::array_t keys(run.size(), has_lora ? Json::array({scope.lora_name}) : Json());
    if (!salt.empty()) keys.front().push_back(salt);
    event["extra_keys"] = std::move(keys);
  }
  Json& tokens = event["token_ids"];
  for (const Change* page : run) {
    for (const TokenId token :
         std::span(changes.tokens).subspan(page->first_token, format.page_size)) {
      tokens.push_back(token);
    }
  }
  return event;
}

}  // namespace

BlockHash hash_block(const BlockHash* parent, const CacheScope& scope,
                     std::span<const TokenId> tokens) {
  static const BlockHash kRoot = sha256_of_cbor("vllm-none-hash");
  const std::string_view salt = plain_salt(scope.salt);
  Json keys;
  // Where vLLM has the adapter's path, the id tells a reload from the load before.
  if (scope.lora_id > 0) keys.push_back(Json::array({"lora", scope.lora_name, scope.lora_id}));
  if (!salt.empty()) keys.push_back(Json::array({"cache_salt", salt}));
  Json block = Json::array();
  block.push_back(json_of(parent != nullptr ? *parent : kRoot, /*is_short=*/false));
  block.push_back(Json::array_t(tokens.begin(), tokens.end()));
  block.push_back(std::move(keys));
  return sha256_of_cbor(block);
}

std::string encode_events(const CacheChanges& changes, const EventFormat& format, int dp_rank) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  Json batch = Json::array({now.count(), Json::array(), dp_rank});
  for (std::span rest(changes.changes); !rest.empty();) {
    batch[1].push_back(event_of(take_run(rest), changes, format));
  }
  std::string bytes;
  Json::to_msgpack(batch, bytes);
  return bytes;
}

}  // namespace sailfin
