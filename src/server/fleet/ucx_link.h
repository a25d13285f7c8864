#pragma once

// What libsailfin_ucx.so gives. All of it throws Error.

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace sailfin {

/// One end of a connection, for one thread. It listens only for as long as it lives, and nothing
/// writes to its messages' memory after that.
class UcxLink {
 public:
  virtual ~UcxLink() = default;

  /// For the other end's connect().
  virtual std::string address() const = 0;
  virtual void connect(const std::string& address) = 0;

  // Each starts a message. They arrive in order, and both ends must give them the same sizes.
  virtual void send(std::span<const std::byte> bytes) = 0;
  virtual void receive(std::span<std::byte> bytes) = 0;
  /// Works for about that long at most. True if the oldest message has ended, which is then
  /// forgotten.
  virtual bool finish_oldest(std::chrono::milliseconds time) = 0;
};

/// Any thread may use it. It must outlive its links.
class UcxContext {
 public:
  virtual ~UcxContext() = default;
  virtual std::unique_ptr<UcxLink> open_link() const = 0;
};

struct UcxOptions {
  /// As UCX_NET_DEVICES.
  std::string devices;
  void (*warn)(const char* message) = nullptr;
};

/// The type of the module's `sailfin_open_ucx`. The caller owns the result.
using OpenUcx = UcxContext*(const UcxOptions& options);

}  // namespace sailfin
