#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/request/accepted_request.h"
#include "engine/request/reasoning_budget.h"
#include "text/grammar/token_mask.h"

namespace sailfin {

struct MaskJob;

/// Why a choice fails.
struct Fault {
  std::string message;
  /// As Output::error_field.
  std::optional<std::string> field;
};

/// Works out which tokens one choice of a request with TokenRules may take next. A mask without
/// tokens ends the choice.
class MaskBuilder {
 public:
  /// `request` must outlive the builder.
  explicit MaskBuilder(const AcceptedRequest& request);
  ~MaskBuilder();

  /// Stops its job and lets go of its grammar, which the request's other choices may long outlive.
  void release();

  /// Fills the mask after `reply`, and then one after each draft. `reply` is that of the last call,
  /// or extends it if that returned true. False means that the job must run first, after which the
  /// drafts are the same or none. It does not wait, and never throws.
  bool fill(std::span<const TokenId> reply, std::span<std::uint32_t> masks,
            std::span<const TokenId> drafts = {});
  const std::shared_ptr<MaskJob>& job() const { return job_; }

  /// Whether no later token needs a mask.
  bool is_done() const;
  /// Whether the mask after the last reply left no token, and so the reply ends without one.
  bool is_at_end() const { return is_at_end_; }
  /// Why that end is a failure. Null if the constraint was met.
  const std::shared_ptr<const Fault>& fault() const { return fault_; }

 private:
  bool follow_grammar(std::span<const TokenId> reply, std::span<std::uint32_t> masks,
                      std::span<const TokenId> drafts);
  /// For the grammar's mask after the last `drafts` of `reply`.
  void finish_mask(std::span<const TokenId> reply, int drafts,
                   std::optional<ReasoningBudget>& budget, std::span<std::uint32_t> mask);
  void apply_rules(std::span<const TokenId> reply, std::span<std::uint32_t> mask);

  const AcceptedRequest& request_;
  /// Each is empty unless the request has such a rule.
  std::shared_ptr<MaskJob> job_;
  std::optional<ReasoningBudget> budget_;
  /// The reply and its drafts.
  std::vector<TokenId> drafted_;
  std::size_t reply_size_ = 0;
  bool is_at_end_ = false;
  std::shared_ptr<const Fault> fault_;
};

}  // namespace sailfin
