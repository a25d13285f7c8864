#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "ops/mesh.h"

namespace sailfin::cpu {

/// One rank's connections to the others of a group that spans nodes. It moves bytes.
///
/// Data lies end to end in the order of the ranks, and each has its size, which may be zero. A call
/// blocks, and throws if a rank is late or gone. After that the link serves no more.
class Link {
 public:
  using Sizes = std::span<const std::size_t>;

  virtual ~Link() = default;

  /// Returns once all ranks have called it. The keys in the rendezvous start with `name`.
  virtual void connect(Rendezvous& rendezvous, const std::string& name) = 0;

  /// This rank's part is in place already.
  virtual void all_gather(void* data, Sizes sizes) = 0;
  virtual void all_to_all(const void* sent, Sizes sent_sizes, void* received,
                          Sizes received_sizes) = 0;
  /// From the first rank.
  virtual void broadcast(void* data, std::size_t bytes) = 0;

  /// Makes calls throw, now and later. Any thread may call it.
  virtual void cancel() = 0;
};

struct LinkOptions {
  int rank = 0;
  int size = 0;
  /// Of this node.
  std::string address;
  std::chrono::milliseconds patience{};
};

/// Loads the Gloo module. Throws Error with the reason.
std::unique_ptr<Link> open_link(const LinkOptions& options);

}  // namespace sailfin::cpu
