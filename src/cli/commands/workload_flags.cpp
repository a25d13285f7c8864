#include "cli/commands/workload_flags.h"

#include "options/compat/foreign_flags.h"

namespace sailfin {
namespace {

std::vector<Flag> dataset_flags(bench::DatasetOptions& options) {
  auto& [name, num_prompts, path, random, sharegpt, shared_prefix] = options;
  std::vector<Flag> flags = {
      {"dataset-name", &name,
       "`random`, `chat`, `sharegpt` or `generated-shared-prefix`, and for a server `agent` or "
       "`agentx`. `auto` is `sharegpt`, or "
       "`random` with a --random-* flag or no tokenizer."},
      {"num-prompts", &num_prompts, "The number of requests.", {"num-prompt"}},
      {"random-input-len", &random.input_len, "Tokens in a prompt.", {"input-len", "random-input"}},
      {"random-output-len",
       &random.output_len,
       "Tokens in a reply.",
       {"output-len", "random-output"}},
      {"random-range-ratio", &random.range_ratio,
       "A length L is drawn from `ratio * L` to L, as in SGLang."},
      {"random-prefix-len", &random.prefix_len, "Further tokens that all prompts begin with."},
      {"dataset-path", &path,
       "The ShareGPT file, which is otherwise downloaded, or the traces of `agentx`."},
      {"sharegpt-output-len", &sharegpt.output_len, "Tokens in a reply, in place of the file's."},
      {"sharegpt-context-len", &sharegpt.context_len,
       "Drops longer conversations. `auto` is the model's limit."},
      {"gsp-num-groups", &shared_prefix.num_groups, "The number of shared prefixes."},
      {"gsp-prompts-per-group", &shared_prefix.prompts_per_group, "Requests with each prefix."},
      {"gsp-system-prompt-len", &shared_prefix.system_prompt_len, "Tokens in a prefix."},
      {"gsp-question-len", &shared_prefix.question_len, "Tokens after the prefix."},
      {"gsp-output-len", &shared_prefix.output_len, "Tokens in a reply."},
  };
  for (Flag& flag : flags) {
    if (!flag.name.starts_with("random-")) continue;
    flag.convert = [&options](const std::string& /*value*/) {
      if (options.name == bench::kAutoDataset) options.name = "random";
    };
  }
  return flags;
}

std::vector<Flag> body_flags(bench::BodyOptions& options) {
  constexpr const char* kField = "The request field.";
  return {
      {"ignore-eos", &options.ignore_eos, "Replies run to their length.", {"!disable-ignore-eos"}},
      {"temperature", &options.temperature, kField},
      {"top-p", &options.top_p, kField},
      {"top-k", &options.top_k, kField},
      {"min-p", &options.min_p, kField},
      {"repetition-penalty", &options.repetition_penalty, kField},
      {"presence-penalty", &options.presence_penalty, kField},
      {"frequency-penalty", &options.frequency_penalty, kField},
      {"logprobs", &options.logprobs, "Asks for logprobs, with this many alternatives."},
      {"extra-body",
       &options.extra_body,
       "A JSON object of further request fields. A null removes one.",
       {"extra-request-body"}},
  };
}

std::vector<Flag> run_flags(bench::WorkloadOptions& options) {
  bench::LoadOptions& load = options.load;
  bench::ReportOptions& report = options.report;
  return {
      {"request-rate", &load.request_rate, "Requests a second. `inf` sends all at once."},
      {"burstiness", &load.burstiness, "1 is Poisson; less is burstier, and `inf` is even."},
      {"max-concurrency", &load.max_concurrency, "The most open requests. `auto` is no limit."},
      {"num-warmups", &options.num_warmups, "Untimed requests to send first.", {"warmup-requests"}},
      {"progress", &load.shows_progress, "Show a progress bar.", {"!disable-tqdm"}},
      {"percentile-metrics", &report.percentile_metrics, "The latencies in the table."},
      {"metric-percentiles", &report.metric_percentiles, "Their percentiles, such as `90,99`."},
      {"goodput", &report.goodput, "Limits in ms for a good request, such as `ttft:200 tpot:20`."},
      {"save-detailed",
       &report.save_detailed,
       "Record each request's times, text and error.",
       {"output-details"}},
      {"label", &options.label, "A label for the record.", {"tag"}},
      {"metadata", &options.metadata, "KEY=VALUE pairs for the record."},
  };
}

}  // namespace

std::vector<Flag> with_workload_flags(bench::WorkloadOptions& options, std::vector<Flag> own) {
  for (const auto& group : {dataset_flags(options.dataset), body_flags(options.body),
                            run_flags(options), foreign_workload_flags()}) {
    own.insert(own.end(), group.begin(), group.end());
  }
  return own;
}

}  // namespace sailfin
