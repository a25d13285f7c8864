#include "cli/bench/sharegpt.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <utility>

#include "checkpoint/hub/dataset_file.h"
#include "core/error.h"
#include "core/files.h"
#include "core/json.h"

namespace sailfin::bench {
namespace {

/// SGLang's rule: anything shorter is dropped.
constexpr int kShortestTurn = 2;

struct Exchange {
  std::string prompt;
  std::string reply;
};

std::vector<Exchange> read_exchanges(const std::string& path) {
  Json file = parse_json(read_text_file(path), path);
  if (!file.is_array()) fail("{} must hold a JSON array of conversations", path);
  std::vector<Exchange> exchanges;
  for (std::size_t index = 0; index < file.size(); ++index) {
    Json& entry = file[index];
    try {
      auto& turns = entry.at(entry.contains("conversation") ? "conversation" : "conversations")
                        .get_ref<Json::array_t&>();
      if (turns.size() < 2) continue;
      exchanges.push_back({std::move(turns[0].at("value").get_ref<std::string&>()),
                           std::move(turns[1].at("value").get_ref<std::string&>())});
    } catch (const Json::exception&) {
      fail(R"(entry {} of {} is not like {{"conversations": [{{"value": "TEXT"}}, ...]}})", index,
           path);
    }
  }
  return exchanges;
}

}  // namespace

std::string download_sharegpt() {
  return find_dataset_file("anon8231489123/ShareGPT_Vicuna_unfiltered",
                           "ShareGPT_V3_unfiltered_cleaned_split.json");
}

std::vector<BenchRequest> sample_sharegpt(const DatasetOptions& dataset, const ModelTraits& model,
                                          std::mt19937_64& random) {
  const ShareGptOptions& options = dataset.sharegpt;
  const int context_len =
      options.context_len.value_or(model.max_model_len.value_or(std::numeric_limits<int>::max()));
  std::vector<Exchange> exchanges = read_exchanges(dataset.path);
  std::ranges::shuffle(exchanges, random);

  std::vector<BenchRequest> requests;
  for (Exchange& exchange : exchanges) {
    std::vector<TokenId> prompt = model.tokenize(exchange.prompt, /*add_special_tokens=*/true);
    const int reply_len = std::ssize(model.tokenize(exchange.reply, /*add_special_tokens=*/false));
    const int output_len = options.output_len.value_or(reply_len);
    if (prompt.size() < kShortestTurn || (!options.output_len && reply_len < kShortestTurn) ||
        std::ssize(prompt) + output_len > context_len) {
      continue;
    }
    requests.push_back({std::move(prompt), std::move(exchange.prompt), output_len});
    if (std::ssize(requests) == dataset.num_prompts) return requests;
  }
  fail("{} has only {} conversations that are neither too short nor too long: lower --num-prompts",
       dataset.path, requests.size());
}

}  // namespace sailfin::bench
