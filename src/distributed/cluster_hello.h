#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "distributed/cluster.h"

namespace sailfin {

using NamedValues = std::vector<std::pair<std::string, std::string>>;

std::string pack_values(const NamedValues& values);
/// Nothing if the bytes are malformed.
std::optional<NamedValues> unpack_values(std::string_view bytes);

/// What a node tells the leader about itself.
struct Hello {
  int node = 0;
  /// With the number of nodes first.
  NamedValues fingerprint;
  /// For the leader to sign. It is empty if the node has no secret.
  std::string nonce;

  static Hello of(const ClusterOptions& options);
  static std::optional<Hello> unpack(std::string_view bytes);
  std::string pack() const;

  /// Names each term that differs, with both values. It is empty if none does.
  std::string differences_from(const Hello& leader) const;
};

}  // namespace sailfin
