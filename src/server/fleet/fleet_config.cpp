#include "server/fleet/fleet_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "core/environment.h"
#include "core/error.h"
#include "core/json_field.h"
#include "core/log.h"
#include "core/log_format.h"
#include "core/parse_number.h"
#include "distributed/secret.h"
#include "server/fleet/channel.h"
#include "server/fleet/ucx_loader.h"

namespace sailfin {
namespace {

JsonField read_object(const std::string& text, const char* flag, std::string_view used,
                      std::string_view idle) {
  const Json value = text.empty() ? Json::object() : parse_json(text, flag);
  if (!value.is_object()) fail("{} must be a JSON object", flag);
  JsonField config = JsonField::of_file(value, flag);
  if (const auto key = config.unknown_key({used, idle})) {
    fail("{} has no key '{}'; it takes {}", flag, *key, used);
  }
  return config;
}

void log_idle_keys(const JsonField& config, const char* flag, std::string_view used) {
  for (const auto& [key, value] : config.members()) {
    if (fmt::format(" {} ", used).find(fmt::format(" {} ", key)) != std::string::npos) continue;
    log_info("{} in {} changes nothing", key, flag);
  }
}

constexpr const char* kHostVariable = "VLLM_NIXL_SIDE_CHANNEL_HOST";

/// It also reads the secret, which depends on it.
void read_address(const std::string& secret_file, TransferConfig& config) {
  config.secret = read_shared_secret(secret_file);
  const std::string host = environment_variable(kHostVariable).value_or("127.0.0.1");
  try {
    config.address = numeric_address(host);
    if (!config.secret.empty()) interface_of(config.address);
  } catch (const Error& error) {
    fail("{} is '{}': {}; set it to the one address at which other servers reach this node",
         kHostVariable, host, error.what());
  }
  if (!config.secret.empty()) return;
  if (!is_loopback(config.address)) {
    fail(
        "{} is beyond loopback, so --kv-transfer-config needs a secret, the same on all servers, "
        "in "
        "{}; `openssl rand -hex 32` makes one",
        kHostVariable, kSecretSources);
  }
  config.secret = users_own_secret();
}

int read_port() {
  constexpr const char* kPort = "VLLM_NIXL_SIDE_CHANNEL_PORT";
  const std::string port = environment_variable(kPort).value_or("0");
  const std::optional<std::uint16_t> number = parse_number<std::uint16_t>(port);
  if (!number) fail("{} must be from 0 to 65535, not '{}'", kPort, port);
  return *number;
}

/// Gives whether UCX is wanted, if it says.
std::optional<bool> read_extra_config(const JsonField& extra, TransferConfig& config) {
  constexpr double kLongestLease = 3600;
  constexpr int kMostStreams = 16;
  if (const JsonField lease = extra["kv_lease_duration"]; lease.is_present()) {
    lease.require(lease.number() > 0 && lease.number() <= kLongestLease,
                  fmt::format("above 0 and at most {} seconds", kLongestLease));
    config.lease = std::chrono::duration<double>(lease.number());
  }
  if (const JsonField threads = extra["num_threads"]; threads.is_present()) {
    // To vLLM, 0 means no threads beside the caller's.
    config.streams = std::max(static_cast<int>(threads.integer(0, kMostStreams)), 1);
  }
  const JsonField backends = extra["backends"];
  if (!backends.is_present()) return std::nullopt;
  const std::vector<JsonField> names = backends.items();
  backends.require(names.size() == 1, R"(["UCX"] or ["TCP"])");
  return names.front().choose<bool>({{"UCX", true}, {"TCP", false}});
}

}  // namespace

std::optional<EventsConfig> read_events_config(const std::string& text) {
  constexpr const char* kFlag = "--kv-events-config";
  constexpr std::string_view kUsed =
      "enable_kv_cache_events publisher endpoint replay_endpoint topic buffer_steps hwm";
  // Twice as many must fit a socket's option.
  constexpr int kMost = std::numeric_limits<int>::max() / 4;
  const JsonField given = read_object(text, kFlag, kUsed, "max_queue_size");
  log_idle_keys(given, kFlag, kUsed);
  const JsonField publisher = given["publisher"];
  const bool publishes =
      !publisher.is_present() || publisher.choose<bool>({{"zmq", true}, {"null", false}});
  if (!given.boolean("enable_kv_cache_events").value_or(false) || !publishes) {
    if (!text.empty())
      log_info("{} publishes nothing without enable_kv_cache_events and zmq", kFlag);
    return std::nullopt;
  }
  EventsConfig config;
  config.endpoint = given.text("endpoint").value_or(config.endpoint);
  config.replay_endpoint = given.text("replay_endpoint").value_or("");
  config.has_short_hashes = environment_flag("VLLM_KV_EVENTS_USE_INT_BLOCK_HASHES").value_or(true);
  config.topic = given.text("topic").value_or("");
  for (const auto& [key, target] :
       {std::pair("buffer_steps", &config.buffer_steps), std::pair("hwm", &config.hwm)}) {
    if (given[key].is_present()) *target = static_cast<int>(given[key].integer(0, kMost));
  }
  return config;
}

std::optional<TransferConfig> read_transfer_config(const std::string& text,
                                                   const std::string& secret_file) {
  constexpr const char* kFlag = "--kv-transfer-config";
  constexpr const char* kExtra = "kv_connector_extra_config";
  constexpr std::string_view kUsed =
      "kv_connector kv_role kv_connector_extra_config kv_load_failure_policy";
  if (text.empty()) return std::nullopt;
  const JsonField given = read_object(
      text, kFlag, kUsed,
      "engine_id kv_buffer_device kv_buffer_size kv_ip kv_port enable_permute_local_kv");
  given["kv_connector"].choose<bool>({{"NixlConnector", true}});
  if (const JsonField policy = given["kv_load_failure_policy"]; policy.is_present()) {
    policy.choose<bool>({{"recompute", true}});
  }
  using Sides = std::pair<bool, bool>;
  const auto [offers, fetches] = given["kv_role"].choose<Sides>(
      {{"kv_both", {true, true}}, {"kv_producer", {true, false}}, {"kv_consumer", {false, true}}});
  TransferConfig config = {.offers = offers, .fetches = fetches, .port = read_port()};
  read_address(secret_file, config);
  std::optional<bool> wants_ucx;
  if (given.object(kExtra) != nullptr) {
    wants_ucx = read_extra_config(given[kExtra], config);
    log_idle_keys(given[kExtra], kFlag, "kv_lease_duration num_threads backends");
  }
  log_idle_keys(given, kFlag, kUsed);
  if (wants_ucx.value_or(true)) config.ucx = open_ucx(config.address, wants_ucx.has_value());
  return config;
}

void configure_logging(const std::string& text) {
  constexpr const char* kFlag = "--logging-config";
  const JsonField given =
      read_object(text, kFlag, "formatter", "log_level configure_logging pylogging_config_file");
  const JsonField formatter = given["formatter"];
  if (formatter.is_present() && formatter.choose<bool>({{"json", true}, {"text", false}})) {
    log_as_json();
  }
  log_idle_keys(given, kFlag, "formatter");
}

}  // namespace sailfin
