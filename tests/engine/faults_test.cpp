#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <limits>
#include <stdexcept>
#include <thread>
#include <vector>

#include "backends/cpu/cpu_device.h"
#include "engine/deferred_device.h"
#include "engine/tiny_engine.h"

namespace sailfin {
namespace {

Request request_for(int max_tokens, int choices = 1) {
  return {.prompt = {1, 2, 3},
          .sampling = {.n = choices, .max_tokens = max_tokens, .ignore_eos = true}};
}

/// Far more work than any test waits for.
Request endless_request() { return request_for(100, 60'000); }

void expect_to_serve(EngineCore& core) {
  EXPECT_EQ(Replies(core, {request_for(4)}).wait().at({0, 0}).tokens.size(), 4);
  EXPECT_EQ(core.failure(), std::nullopt);
  expect_to_become_idle(core);
}

TEST(Faults, BrokenLogitsFailTheirRequestAlone) {
  constexpr int kMarkedTopK = 7;
  DeviceProbe probe;
  probe.before_sample = [](const SampleArgs& args) {
    for (int row = 0; row < args.logits.rows; ++row) {
      if (args.rows[row].top_k == kMarkedTopK || args.rows[row].scored_token >= 0) {
        *static_cast<float*>(args.logits.slice(row, 1).data) = NAN;
      }
    }
  };
  const auto core = start_tiny_model({}, create_deferred_device(probe));
  std::vector<Request> requests(3, request_for(8));
  requests[0].sampling.top_k = kMarkedTopK;
  requests[2].sampling.prompt_logprobs = 0;
  const Replies::Joined replies = Replies(*core, requests).wait();
  for (const int broken : {0, 2}) {
    EXPECT_EQ(replies.at({broken, 0}).finish_reason, FinishReason::kError);
    EXPECT_NE(replies.at({broken, 0}).error.find("NaN"), std::string::npos);
  }
  EXPECT_EQ(replies.at({1, 0}).tokens.size(), 8);
  expect_to_serve(*core);
}

TEST(Faults, ADeviceErrorEndsAllRequestsAndRefusesMore) {
  DeviceProbe probe;
  probe.before_sample = [&](const SampleArgs& /*args*/) {
    if (probe.steps >= 3) throw Error("the bus is on fire");
  };
  const auto core = start_tiny_model({.max_num_seqs = 2}, create_deferred_device(probe));
  // By then the first has left the scheduler and the last has not yet been admitted.
  for (const auto& [key, reply] : Replies(*core, {request_for(2), request_for(9, 3)}).wait()) {
    EXPECT_EQ(reply.finish_reason, FinishReason::kError);
    EXPECT_EQ(reply.error, "the engine has failed: the bus is on fire");
  }
  EXPECT_EQ(core->failure(), "the engine has failed: the bus is on fire");
  EXPECT_THROW(Replies(*core, {request_for(1)}), Error);
}

TEST(Faults, ARankThatHangsEndsAllRequestsWhileItStillHangs) {
  std::promise<void> release;
  DeviceProbe probe;
  probe.before_sample = [released = release.get_future().share()](const SampleArgs& /*args*/) {
    released.wait();
  };
  const auto core = start_tiny_model({.watchdog_timeout = 0.2}, create_deferred_device(probe));
  const Output reply = Replies(*core, {request_for(4)}).wait().at({0, 0});
  EXPECT_NE(reply.error.find("raise --watchdog-timeout"), std::string::npos) << reply.error;
  EXPECT_EQ(core->failure(), reply.error);
  release.set_value();
}

TEST(Faults, ShutdownEndsRequestsAndSubmissionsMayOutliveIt) {
  DeviceProbe probe;
  auto core = start_tiny_model({}, create_deferred_device(probe));
  Replies replies(*core, {endless_request()});
  Replies(*core, {request_for(0)}).wait();
  core.reset();
  EXPECT_EQ(replies.wait().rbegin()->second.error, "the engine was shut down");
}

TEST(Faults, CancellingFreesRunningAndWaitingChoices) {
  DeviceProbe probe;
  const auto core = start_tiny_model({.max_num_seqs = 2}, create_deferred_device(probe));
  Replies replies(*core, {endless_request()});
  while (probe.steps < 3) std::this_thread::yield();
  replies.cancel();
  const int steps_before = probe.steps;
  expect_to_serve(*core);
  // Four of these are the new request's.
  EXPECT_LE(probe.steps - steps_before, 10);
}

TEST(Faults, ACallbackThatThrowsEndsItsChoiceAlone) {
  const auto core = start_tiny_model({}, create_cpu_device());
  std::promise<std::string> error;
  const auto submission = core->submit({request_for(100)}, [&](const Output& output) {
    if (output.finish_reason != FinishReason::kError) throw std::runtime_error("no, thanks");
    error.set_value(output.error);
  });
  EXPECT_EQ(error.get_future().get(), "no, thanks");
  expect_to_serve(*core);
}

TEST(Faults, OneBadRequestKeepsItsWholeBatchOut) {
  DeviceProbe probe;
  const auto core = start_tiny_model({}, create_deferred_device(probe));
  EXPECT_THROW(Replies(*core, {request_for(8), request_for(-1)}), RequestError);
  expect_to_serve(*core);
  EXPECT_EQ(probe.steps, 4);
}

TEST(Faults, ExtremeButValidNumbersAreServed) {
  const auto core = start_tiny_model({}, create_cpu_device());
  std::vector<Request> requests;
  for (const double extreme :
       {std::numeric_limits<double>::denorm_min(), 1e-40, std::numeric_limits<double>::max()}) {
    Request request = request_for(8);
    request.sampling.ignore_eos = false;
    request.sampling.min_tokens = 8;
    requests.emplace_back(request).sampling.temperature = extreme;
    requests.emplace_back(request).sampling.repetition_penalty = extreme;
    requests.emplace_back(request).sampling.top_p = std::min(extreme, 1.0);
  }
  for (const auto& [key, reply] : Replies(*core, requests).wait()) {
    EXPECT_EQ(reply.finish_reason, FinishReason::kLength) << key.first << ": " << reply.error;
  }
}

}  // namespace
}  // namespace sailfin
