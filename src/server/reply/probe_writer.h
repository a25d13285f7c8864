#pragma once

#include <string>

#include "server/reply/output_writer.h"

namespace sailfin {

/// Answers with an empty object once a request of one token has its Output.
class ProbeWriter final : public OutputWriter {
 public:
  ProbeWriter() : OutputWriter(/*is_stream=*/false, /*choices_per_prompt=*/1) {}

 private:
  void add(Output /*output*/, std::string& /*events*/) override { has_output_ = true; }
  bool is_complete() const override { return has_output_; }
  std::string whole_choice(std::size_t /*index*/) override { return "{}"; }
  Envelope envelope() override { return {}; }
  void append_after_run(std::string& /*events*/) override {}

  bool has_output_ = false;
};

}  // namespace sailfin
