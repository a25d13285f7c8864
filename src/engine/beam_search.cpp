#include "engine/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/output/output_builder.h"
#include "engine/request/submitted_choices.h"

namespace sailfin {
namespace {

constexpr int kPrompt = -1;

/// A beam's newest token, after those of the beam that it grew from.
struct Beam {
  /// In Search::history_, or kPrompt.
  int parent = kPrompt;
  TokenLogprobs newest;
  double logprob = 0;
  int length = 0;
  bool has_stopped = false;
};

class Search : public std::enable_shared_from_this<Search> {
 public:
  Search(std::shared_ptr<const AcceptedRequest> request, int dp_rank, std::shared_ptr<Inbox> inbox,
         const Tokenizer* tokenizer)
      : request_(std::move(request)),
        dp_rank_(dp_rank),
        inbox_(std::move(inbox)),
        tokenizer_(tokenizer) {}

  void start() {
    const std::lock_guard lock(mutex_);
    open_ = {kPrompt};
    start_round();
  }

 private:
  /// The caller's callback may destroy the submission, so it runs without the lock.
  void receive(Output output) {
    for (Output& last : advance(std::move(output))) (*request_->on_output)(std::move(last));
  }

  /// Gives an Output for each choice once the search is over.
  std::vector<Output> advance(Output output) {
    const std::lock_guard lock(mutex_);
    if (open_.empty()) return {};
    if (output.finish_reason == FinishReason::kError) return fail_all(output.error);
    if (history_.empty()) first_ = output;
    add_candidates(open_.at(output.request), output.logprobs.at(0).top);
    if (--awaited_ > 0) return {};

    choose_among(std::exchange(candidates_, {}));
    if (open_.empty()) return results();
    try {
      start_round();
    } catch (const Error& error) {
      return fail_all(error.what());
    }
    return {};
  }

  void start_round() {
    const auto callback =
        std::make_shared<const OutputCallback>([weak = weak_from_this()](Output output) {
          if (const auto search = weak.lock()) search->receive(std::move(output));
        });
    Choices choices;
    for (const int beam : open_) {
      const auto step = std::make_shared<AcceptedRequest>(*request_);
      for (const Beam* each : path_to(beam)) step->prompt.push_back(each->newest.chosen.token);
      step->max_tokens = 1;
      step->index = static_cast<int>(choices.size());
      step->on_output = callback;
      choices.push_back(std::make_shared<Choice>(step, 0, /*choice_seed=*/0, dp_rank_));
      choices.back()->routed = beam == kPrompt ? request_->choices : 0;
    }
    awaited_ = choices.size();
    round_ = std::make_unique<SubmittedChoices>(inbox_, std::move(choices));
  }

  /// Twice as many as there are beams leave enough to go on with, even if some end the reply.
  void add_candidates(int parent, const std::vector<Logprob>& likeliest) {
    const Beam before = parent == kPrompt ? Beam() : history_[parent];
    const std::span listed = std::span(likeliest).first(request_->beams->logprobs.value_or(0));
    for (const Logprob& next : std::span(likeliest).first(std::size_t{2} * request_->choices)) {
      candidates_.push_back({.parent = parent,
                             .newest = {next, {listed.begin(), listed.end()}},
                             .logprob = before.logprob + next.logprob,
                             .length = before.length + 1,
                             .has_stopped = request_->is_ended_by(next.token)});
    }
  }

  /// By the rules of transformers: a beam may end only if it is among the best of its round, and
  /// the search is over once no open beam scores better than those that have ended.
  void choose_among(std::vector<Beam> candidates) {
    const std::size_t width = request_->choices;
    const auto ends = [&](const Beam& beam) {
      return beam.has_stopped || beam.length == request_->max_tokens;
    };
    sort_best_first(candidates);
    std::ranges::copy_if(std::span(candidates).first(width), std::back_inserter(ended_), ends);
    sort_best_first(ended_);
    ended_.resize(std::min(ended_.size(), width));

    open_.clear();
    std::erase_if(candidates, ends);
    if (candidates.empty()) return;
    if (ended_.size() == width && score_of(candidates.front()) <= score_of(ended_.back())) return;
    candidates.resize(std::min(candidates.size(), width));
    for (Beam& beam : candidates) {
      open_.push_back(static_cast<int>(history_.size()));
      history_.push_back(std::move(beam));
    }
  }

  double score_of(const Beam& beam) const {
    return beam.logprob / std::pow(beam.length, request_->beams->length_penalty);
  }

  /// Outputs arrive in any order, which must not decide between equals.
  void sort_best_first(std::vector<Beam>& beams) const {
    std::ranges::sort(beams, std::less(), [this](const Beam& beam) {
      return std::tuple(-score_of(beam), beam.parent, beam.newest.chosen.token);
    });
  }

  /// From the first token on.
  std::vector<const Beam*> path_to(int beam) const {
    std::vector<const Beam*> path;
    for (; beam != kPrompt; beam = history_[beam].parent) path.push_back(&history_[beam]);
    std::ranges::reverse(path);
    return path;
  }

  std::vector<Output> results() const {
    std::vector<Output> outputs;
    outputs.reserve(ended_.size());
    for (const Beam& beam : ended_) outputs.push_back(output_of(beam));
    return addressed(std::move(outputs));
  }

  Output output_of(const Beam& beam) const {
    std::vector<const Beam*> path = path_to(beam.parent);
    path.push_back(&beam);
    std::vector<TokenId> tokens;
    std::vector<TokenLogprobs> logprobs;
    for (const Beam* each : path) {
      tokens.push_back(each->newest.chosen.token);
      if (request_->beams->logprobs) logprobs.push_back(each->newest);
    }
    const FinishReason finish = beam.has_stopped ? FinishReason::kStop : FinishReason::kLength;
    Output output = OutputBuilder(*request_, tokenizer_).build(tokens, {}, {}, finish);
    output.logprobs = std::move(logprobs);
    return output;
  }

  std::vector<Output> fail_all(const std::string& error) {
    open_.clear();
    round_.reset();
    return addressed(std::vector(request_->choices,
                                 Output{.finish_reason = FinishReason::kError, .error = error}));
  }

  std::vector<Output> addressed(std::vector<Output> outputs) const {
    int choice = 0;
    for (Output& output : outputs) {
      output.request = request_->index;
      output.choice = choice++;
      output.cached_tokens = first_.cached_tokens;
      output.scheduled_at = first_.scheduled_at;
      output.made_at = std::chrono::steady_clock::now();
    }
    return outputs;
  }

  const std::shared_ptr<const AcceptedRequest> request_;
  const int dp_rank_;
  const std::shared_ptr<Inbox> inbox_;
  const Tokenizer* const tokenizer_;

  std::mutex mutex_;
  /// Every beam that a round has continued.
  std::vector<Beam> history_;
  /// Those of this round. It is empty once the search is over.
  std::vector<int> open_;
  std::size_t awaited_ = 0;
  std::vector<Beam> candidates_;
  /// The best comes first.
  std::vector<Beam> ended_;
  /// That of the prompt itself.
  Output first_;
  std::unique_ptr<Submission> round_;
};

/// The rounds know their search only weakly, so that this ends it.
struct SubmittedSearch final : Submission {
  std::shared_ptr<Search> search;
};

}  // namespace

std::unique_ptr<Submission> start_beam_search(std::shared_ptr<const AcceptedRequest> request,
                                              int dp_rank, std::shared_ptr<Inbox> inbox,
                                              const Tokenizer* tokenizer) {
  auto submission = std::make_unique<SubmittedSearch>();
  submission->search =
      std::make_shared<Search>(std::move(request), dp_rank, std::move(inbox), tokenizer);
  submission->search->start();
  return submission;
}

}  // namespace sailfin
