#pragma once

// What passes between two servers in a hand-over, in Sessions that the decode server opens. Its
// first node has one with the node that the ticket names, for as long as the pages must stay:
//
//   decode    Purpose::kLease, and the lease
//   prefill   the Offer
//   decode    Progress, again and again until it is done
//   prefill   true: it has held the pages all that time
//
// Meanwhile each node that gets pages has some with each node that has them, one for each stream:
//
//   decode    Purpose::kStream, and the Order
//   prefill   the Consent, and then the bytes: over UCX, or else on this connection
//   decode    hangs up

#include <cstdint>
#include <string>
#include <vector>

#include "cache/page_map.h"

namespace sailfin {

enum class Purpose : std::uint8_t { kLease, kStream };

/// Where a node listens.
struct NodeAddress {
  std::string address;
  int port = 0;

  auto operator<=>(const NodeAddress&) const = default;
};

struct Offer {
  bool has_lease = false;
  Parcel parcel;
  PageMap map;
  /// The number of TP rank 0 among all ranks.
  int first_rank = 0;
  /// For each TP rank. An empty one stands for the ticket's.
  std::vector<NodeAddress> nodes;
};

/// The bytes of pages that went each way.
struct Traffic {
  std::int64_t ucx = 0;
  std::int64_t tcp = 0;

  void add(const Traffic& more) { *this = {ucx + more.ucx, tcp + more.tcp}; }
};

struct Progress {
  bool is_done = false;
  Traffic traffic;
};

struct Order {
  std::vector<Extent> extents;
  /// As in NodePages.
  int lanes = 0;
  /// Empty for plain TCP, as in the Consent.
  std::string ucx_address;
};

struct Consent {
  /// Unless it is empty, nothing follows.
  std::string refusal;
  std::string ucx_address;
};

// Within a server, from its first node to another. Ranks count through all nodes.

/// What one node gets from one of the other server.
struct Haul {
  NodeAddress source;
  std::vector<ExtentMove> moves;
};

/// It is answered with the Traffic.
struct Fetch {
  std::vector<Haul> hauls;
  /// As in PageMoves.
  std::vector<ExtentMove> copied;
};

// For engine/executor/wire.h.

void members(NodeAddress& node, auto& visit) { visit(node.address, node.port); }

void members(Offer& offer, auto& visit) {
  visit(offer.has_lease, offer.parcel.length, offer.parcel.pages, offer.parcel.labels,
        offer.map.ranks, offer.map.cells, offer.first_rank, offer.nodes);
}

void members(Order& order, auto& visit) { visit(order.extents, order.lanes, order.ucx_address); }

void members(Consent& consent, auto& visit) { visit(consent.refusal, consent.ucx_address); }

void members(Haul& haul, auto& visit) { visit(haul.source, haul.moves); }

void members(Fetch& fetch, auto& visit) { visit(fetch.hauls, fetch.copied); }

}  // namespace sailfin
