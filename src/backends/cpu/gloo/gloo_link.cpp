// The Gloo module. It is loaded on demand, because Gloo needs the libraries of InfiniBand and
// Redis.

#include <gloo/allgatherv.h>
#include <gloo/alltoallv.h>
#include <gloo/broadcast.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cpu/collectives/link.h"
#include "backends/cpu/gloo/cancellable_transport.h"
#include "core/error.h"
#include "core/patience.h"
#include "core/worker_thread.h"

namespace sailfin::cpu {
namespace {

class RendezvousStore final : public gloo::rendezvous::Store {
 public:
  RendezvousStore(Rendezvous& rendezvous, std::string prefix)
      : rendezvous_(rendezvous), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    rendezvous_.set(prefix_ + key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = rendezvous_.get(prefix_ + key);
    return {value.begin(), value.end()};
  }
  using Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  Rendezvous& rendezvous_;
  std::string prefix_;
};

class GlooContext final : public gloo::rendezvous::Context {
 public:
  using Context::Context;

  void connect(const std::shared_ptr<gloo::rendezvous::Store>& store,
               std::shared_ptr<gloo::transport::Device>& device, std::chrono::milliseconds patience,
               std::shared_ptr<Cancellation> cancellation) {
    // Gloo allows five times this for connecting, which is how long a firewall goes unnoticed.
    constexpr std::chrono::milliseconds kConnectTimeout = std::chrono::seconds(6);
    setTimeout(std::min(patience, kConnectTimeout));
    // Newer versions take the store by a pointer.
    [&](auto& self) {
      if constexpr (requires { self.connectFullMesh(store, device); }) {
        self.connectFullMesh(store, device);
      } else {
        self.connectFullMesh(*store, device);
      }
    }(*this);
    // Gloo's own would count the time that the process is stopped, so the link keeps watch.
    constexpr std::chrono::milliseconds kEndless = std::chrono::years(1);
    setTimeout(kEndless);
    transportContext_->setTimeout(kEndless);
    transportContext_ = cancellable_transport(transportContext_, std::move(cancellation));
  }
};

/// Gloo writes to its sockets without MSG_NOSIGNAL, so a lost peer would end the process.
void ignore_broken_pipes() {
  struct sigaction action = {};
  sigaction(SIGPIPE, nullptr, &action);
  if (action.sa_handler == SIG_DFL) std::signal(SIGPIPE, SIG_IGN);
}

/// Gloo takes memory as writable, and refuses a null pointer even for no bytes.
char* bytes_at(const void* data) {
  static char nothing = 0;
  return data != nullptr ? static_cast<char*>(const_cast<void*>(data)) : &nothing;
}

class GlooLink final : public Link {
 public:
  explicit GlooLink(const LinkOptions& options)
      : patience_(options.patience),
        context_(std::make_shared<GlooContext>(options.rank, options.size)) {
    ignore_broken_pipes();
    try {
      device_ = gloo::transport::tcp::CreateDevice(options.address.c_str());
    } catch (const std::exception& error) {
      fail("Gloo cannot listen on {}: {}", options.address, error.what());
    }
  }

  void connect(Rendezvous& rendezvous, const std::string& name) override {
    const auto store = std::make_shared<RendezvousStore>(rendezvous, name);
    // A node that is slow to start must not count against the time for connecting.
    store->set(fmt::format("ready{}", context_->rank), {'1'});
    for (int rank = 0; rank < context_->size; ++rank) store->get(fmt::format("ready{}", rank));
    try {
      context_->connect(store, device_, patience_, cancellation_);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      fail("Gloo cannot connect the nodes, which must reach each other on all TCP ports: {}",
           error.what());
    }
  }

  void all_gather(void* data, Sizes sizes) override {
    guard([&] {
      gloo::AllgathervOptions options(context_);
      options.setOutput(bytes_at(data), {sizes.begin(), sizes.end()});
      gloo::allgatherv(options);
    });
  }

  void all_to_all(const void* sent, Sizes sent_sizes, void* received,
                  Sizes received_sizes) override {
    guard([&] {
      gloo::AlltoallvOptions options(context_);
      options.setInput(bytes_at(sent), {sent_sizes.begin(), sent_sizes.end()});
      options.setOutput(bytes_at(received), {received_sizes.begin(), received_sizes.end()});
      gloo::alltoallv(options);
    });
  }

  void broadcast(void* data, std::size_t bytes) override {
    guard([&] {
      gloo::BroadcastOptions options(context_);
      options.setOutput(bytes_at(data), bytes);
      options.setRoot(0);
      gloo::broadcast(options);
    });
  }

  void cancel() override { cancellation_->cancel(); }

 private:
  template <typename Collective>
  void guard(const Collective& collective) {
    ++edges_;
    try {
      collective();
      ++edges_;
    } catch (const std::exception& error) {
      // This tells the ranks that wait for this one.
      context_->closeConnections();
      fail("a rank was late for a collective between nodes, or is gone: {}",
           is_late_ ? "the time is up" : error.what());
    }
  }

  /// Cancels a collective that outlasts the patience.
  void keep_watch(const std::stop_token& stop) {
    std::uint64_t seen = 0;
    for (Patience patience(patience_); sleep_unless_stopped(stop, patience.nap());) {
      const std::uint64_t edges = edges_;
      if (std::exchange(seen, edges) != edges || edges % 2 == 0) {
        patience = Patience(patience_);
      } else if (patience.is_spent()) {
        is_late_ = true;
        return cancellation_->cancel();
      }
    }
  }

  std::chrono::milliseconds patience_;
  std::shared_ptr<gloo::transport::Device> device_;
  std::shared_ptr<GlooContext> context_;
  std::shared_ptr<Cancellation> cancellation_ = std::make_shared<Cancellation>();
  /// Counts the beginnings and the ends of collectives, so it is odd during one.
  std::atomic<std::uint64_t> edges_ = 0;
  std::atomic<bool> is_late_ = false;
  std::jthread watch_{std::bind_front(&GlooLink::keep_watch, this)};
};

}  // namespace
}  // namespace sailfin::cpu

extern "C" __attribute__((visibility("default"))) sailfin::cpu::Link* sailfin_create_gloo_link(
    const sailfin::cpu::LinkOptions* options) {
  return new sailfin::cpu::GlooLink(*options);
}
