#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/dataset.h"
#include "cli/bench/load.h"
#include "cli/bench/report.h"
#include "cli/bench/request_body.h"
#include "cli/bench/result_file.h"
#include "sailfin/engine.h"

namespace sailfin::bench {

/// What `bench throughput` and `bench serve` have in common.
struct WorkloadOptions {
  DatasetOptions dataset;
  BodyOptions body;
  LoadOptions load;
  ReportOptions report;
  std::int64_t num_warmups = 1;
  std::string label;
  /// Each is KEY=VALUE.
  std::vector<std::string> metadata;
};

/// The engine or server under test.
struct Subject {
  /// These two go into the record.
  std::string backend;
  std::string model_id;
  ModelTraits model;
  std::function<std::unique_ptr<LoadTarget>(std::vector<BenchRequest>)> make_target;
  /// If set, it runs between the warm-up and the measurement.
  std::function<void()> after_warm_up;
  /// Its counts so far, or nothing if it does not speculate.
  std::function<std::optional<EngineStats>()> draft_counts;
  bool is_acceptance_pinned = false;
};

struct Measurement {
  std::string dataset_name;
  LoadResult result;
  /// What the record gets beside the report's figures.
  Json figures;
};

class Workload {
 public:
  /// Throws Error for bad options, before a model is loaded or a server is called.
  Workload(WorkloadOptions options, std::int64_t seed);

  /// Warms up and measures, for a data set that is not replayed.
  Measurement run(const Subject& subject) const;
  /// Prints the table and writes the record. Returns the exit status.
  int publish(const Subject& subject, const Measurement& measurement, std::string_view title,
              const std::vector<ResultFile>& files) const;

 private:
  void warm_up(const Subject& subject, const std::vector<BenchRequest>& requests) const;
  Json settings(const Subject& subject, const std::string& dataset_name) const;

  WorkloadOptions options_;
  std::int64_t seed_;
  Report report_;
};

/// Splits KEY=VALUE. Throws Error, naming `flag`.
std::pair<std::string, std::string> split_pair(const std::string& text, std::string_view flag);

}  // namespace sailfin::bench
