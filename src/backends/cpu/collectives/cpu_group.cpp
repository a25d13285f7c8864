#include "backends/cpu/collectives/cpu_group.h"

#include <exception>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/streams.h"

namespace sailfin::cpu {
namespace {

/// A span in the arguments of a call is gone by the time that a side stream runs it.
template <typename T>
std::vector<T> copy_of(std::span<const T> values) {
  return {values.begin(), values.end()};
}

bool is_empty(const SharedTokens& tokens) { return std::ranges::max(tokens.rows) == 0; }

}  // namespace

Range rows_of(const SharedTokens& tokens, int rank) {
  return {std::reduce(tokens.rows.begin(), tokens.rows.begin() + rank), tokens.rows[rank]};
}

CpuGroup::CpuGroup(const Membership& membership)
    : Group(membership.rank, membership.size),
      kernels_(*membership.kernels),
      alarm_(membership.alarm) {}

void CpuGroup::queue(const Context& context, std::function<void(const Processor&)> work) {
  alarm_->check();
  static_cast<CpuStream&>(*context.stream).queue([this, work = std::move(work)](ThreadPool& pool) {
    try {
      work({kernels_, pool});
    } catch (const std::exception& error) {
      alarm_->raise(error.what());
      // It may have an earlier reason, of which this error is only the effect.
      alarm_->check();
    }
  });
}

void CpuGroup::add_norm(const Context& context, const AddNormArgs& args, bool is_exact) {
  const Matrix& partial = args.partial.matrix();
  if (args.output.matrix().rows == 0) return;
  queue(context, [this, args, partial, is_exact](const Processor& processor) {
    AddNormArgs own = args;
    if (partial.data != nullptr) own.partial = run_sum(processor, partial, is_exact);
    cpu::add_norm(processor, own);
  });
}

void CpuGroup::dispatch(const Context& context, const DispatchArgs& args) {
  if (is_empty(args.tokens)) return;
  queue(context, [this, args, rows = copy_of(args.tokens.rows)](const Processor& processor) {
    run_dispatch(processor, {{rows, args.tokens.destinations}, args.hidden, args.logits});
  });
}

void CpuGroup::combine(const Context& context, const CombineArgs& args) {
  if (is_empty(args.tokens)) return;
  queue(context, [this, args, rows = copy_of(args.tokens.rows)](const Processor& processor) {
    run_combine(processor, {{rows, args.tokens.destinations}, args.partials, args.output});
  });
}

void CpuGroup::join_columns(const Context& context, const JoinColumnsArgs& args) {
  if (args.input.rows == 0) return;
  queue(context, [this, args, widths = copy_of(args.widths)](const Processor& processor) {
    run_join(processor, {widths, args.input, args.output});
  });
}

void CpuGroup::broadcast(const Context& context, std::span<std::int32_t> values) {
  if (values.empty()) return;
  queue(context, [this, values](const Processor& /*processor*/) { run_broadcast(values); });
}

}  // namespace sailfin::cpu
