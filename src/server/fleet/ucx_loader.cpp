#include "server/fleet/ucx_loader.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "core/environment.h"
#include "core/error.h"
#include "core/log.h"
#include "core/module.h"
#include "server/fleet/channel.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;

/// The interface, and the ports of the RDMA devices on its card.
std::string devices_of(const std::string& interface) {
  std::string devices = interface;
  std::error_code has_none;
  for (const auto& card : fs::directory_iterator(
           fs::path("/sys/class/net") / interface / "device/infiniband", has_none)) {
    for (const auto& port : fs::directory_iterator(card.path() / "ports", has_none)) {
      devices +=
          fmt::format(",{}:{}", card.path().filename().string(), port.path().filename().string());
    }
  }
  return devices;
}

/// UCX reads some of them as it is loaded. The operator's own stand.
void set_defaults(const char* transports, bool needs_ipv6) {
  using Setting = std::pair<const char*, const char*>;
  for (const auto& [name, value] : {
           // It would take over SIGHUP and the signals of faults.
           Setting{"UCX_ERROR_SIGNALS", ""},
           {"UCX_DEBUG_SIGNO", "0"},
           {"UCX_VFS_ENABLE", "n"},
           // Shared memory would not survive the other end's death, and no page is on a GPU.
           {"UCX_TLS", transports},
           {"UCX_MODULES", "^rdmacm,cuda,rocm"},
           {"UCX_WARN_UNUSED_ENV_VARS", "n"},
           // A blocking connect would outlast every limit.
           {"UCX_TCP_CONN_NB", "y"},
           {"UCX_TCP_TX_SEG_SIZE", "256K"},
           {"UCX_TCP_RX_SEG_SIZE", "256K"},
           {"UCX_TCP_AF_PRIO", needs_ipv6 ? "inet6" : "inet,inet6"},
       }) {
    setenv(name, value, /*overwrite=*/0);
  }
  // A UCX that has come with Sailfin must not take plugins from the system's, of another version.
  if (const fs::path plugins = module_path("ucx"); fs::exists(plugins)) {
    setenv("UCX_MODULE_DIR", plugins.c_str(), /*overwrite=*/0);
  }
}

}  // namespace

std::shared_ptr<const UcxContext> open_ucx(const std::string& address, bool may_use_tcp) try {
  const bool is_local = is_loopback(address);
  const std::string interface = interface_of(address);
  std::string devices = devices_of(interface);
  if (!is_local) devices = environment_variable("UCX_NET_DEVICES").value_or(devices);
  const bool has_rdma = devices != interface;
  if (!has_rdma && !may_use_tcp) {
    log_info("Pages move by plain TCP, as {} has no RDMA", interface);
    return nullptr;
  }
  const fs::path module = module_path("libsailfin_ucx.so");
  if (!fs::exists(module)) fail("{} is missing, as the build found no UCX", module.string());
  set_defaults(!may_use_tcp ? "ib" : (has_rdma ? "ib,tcp" : "tcp"),
               !is_local && address.find(':') != std::string::npos);
  auto* open = reinterpret_cast<OpenUcx*>(load_entry_point(module, "sailfin_open_ucx", "UCX"));
  std::shared_ptr<const UcxContext> context(
      open({devices, [](const char* message) { log_warning("UCX: {}", message); }}));
  // So that a fault shows now, and not in each hand-over.
  context->open_link();
  log_info("Pages move over UCX, on {}", devices);
  return context;
} catch (const Error& error) {
  fail(
      "--kv-transfer-config cannot use UCX: {}; install UCX 1.13 or later (libucx-dev) and build "
      "again, or do without it: \"kv_connector_extra_config\": {{\"backends\": [\"TCP\"]}}",
      error.what());
}

}  // namespace sailfin
