#pragma once

#include <condition_variable>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/engine_core.h"

namespace sailfin {

inline constexpr int kTinyVocabulary = 96;
inline constexpr int kTinyContext = 128;
inline constexpr TokenId kTinyEos = 5;
/// A tokenizer's ids are the characters from this one to 'z', and the last few ids are padding.
inline constexpr char kTinyFirstLetter = '!';

/// Has the model while an engine starts.
std::filesystem::path tiny_folder();

/// Serves random weights: two layers, of which one has a sliding window. It speculates only if
/// the options ask for that.
std::unique_ptr<EngineCore> start_tiny_model(EngineOptions options, std::unique_ptr<Device> device,
                                             bool has_tokenizer = false);

/// Submits requests, and joins the Outputs of each choice into one.
class Replies {
 public:
  /// By request and choice.
  using Joined = std::map<std::pair<int, int>, Output>;

  Replies(EngineCore& core, const std::vector<Request>& requests);

  /// Fails the test if a choice does not finish, or gets an Output after its last.
  Joined wait();
  /// How many Outputs have had each number of tokens, once wait() has returned.
  const std::map<int, int>& run_lengths() const { return shared_->run_lengths; }
  void cancel() { submission_.reset(); }

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    Joined joined;
    std::map<int, int> run_lengths;
    std::int64_t unfinished = 0;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::unique_ptr<Submission> submission_;
};

/// Fails the test unless all sequences and pages are soon gone.
void expect_to_become_idle(const EngineCore& core);

}  // namespace sailfin
