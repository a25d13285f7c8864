#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/add_norm.h"
#include "ops/context.h"

namespace sailfin {

/// The tokens of all ranks of a group, end to end in the order of the ranks. Each rank has
/// memory for them all.
struct SharedTokens {
  /// On the host: how many rows each rank has, which may be none.
  std::span<const std::int32_t> rows;
  /// One for each row, as RouteToRanksArgs::destinations.
  std::int32_t* destinations = nullptr;
};

/// Each rank has filled its own rows of `tokens.destinations` and of the matrices. Afterwards it
/// has all destinations and logits, and the rows of `hidden` that are bound for it. The other rows
/// of `hidden` may hold anything.
struct DispatchArgs {
  SharedTokens tokens;
  Matrix hidden;
  /// float32
  Matrix logits;
};

/// output[i] = the sum over a row's destinations of what they have in `partials` for this rank's
/// row i, or zero if there are none.
struct CombineArgs {
  /// As dispatch() left them.
  SharedTokens tokens;
  /// A row for each token, and zeros in those that were not bound for this rank. It may be
  /// overwritten.
  Matrix partials;
  Matrix output;
};

/// Sets the ranks' inputs side by side, on the first rank alone. Rows are aligned to 4 bytes.
struct JoinColumnsArgs {
  /// On the host: the columns of each rank's input.
  std::span<const std::int64_t> widths;
  /// float32
  Matrix input;
  /// Without data on the other ranks.
  Matrix output;
};

/// One rank's end of the collectives among several. All ranks make the same calls in the same
/// order, each from its own thread.
///
/// A call only queues work, as an op does, and a graph can capture it. It may wait for the other
/// ranks of the host to make theirs. Its stream may be a side stream, but the calls of one group
/// never run at once. It uses no workspace, and no more multiprocessors than the context's budget.
/// Once it has run, no other rank still reads or writes this one's memory. No rows is no work.
///
/// All ranks give the same budget. In a mesh that spans hosts, all ranks of a host make their calls
/// across DP ranks together.
class Group {
 public:
  Group(int rank, int size) : rank(rank), size(size) {}
  virtual ~Group() = default;

  /// Ops::add_norm, with the sum of all ranks' partials, which may be overwritten. All ranks get
  /// the same bits. Unless it `is_exact`, a large sum follows MeshOptions::compression. Only the
  /// ranks of a TP group call it, and it refuses a pending sum.
  virtual void add_norm(const Context& context, const AddNormArgs& args, bool is_exact) = 0;

  // An all-to-all, which is an all-gather and a reduce-scatter if each row is bound for all ranks.
  virtual void dispatch(const Context& context, const DispatchArgs& args) = 0;
  virtual void combine(const Context& context, const CombineArgs& args) = 0;

  virtual void join_columns(const Context& context, const JoinColumnsArgs& args) = 0;
  /// Gives all ranks the first one's values.
  virtual void broadcast(const Context& context, std::span<std::int32_t> values) = 0;

  const int rank;
  const int size;
};

}  // namespace sailfin
