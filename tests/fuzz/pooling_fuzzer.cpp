// Parts: config.json, modules.json, 1_Pooling/config.json, config_sentence_transformers.json,
// sentence_bert_config.json and tokenizer_config.json.

#include <filesystem>

#include "checkpoint/config/sentence_files.h"
#include "fuzz/harness.h"
#include "models/pooling/pooling_spec.h"

namespace sailfin::fuzz {
namespace {

void check_model(const Config& config) {
  names_pooling_model(config);
  const PoolingSpec spec = describe_pooling_model(config);
  expect(spec.model.max_length > 0 && !spec.model.layers.empty(), "a model reads some text");
  if (!spec.bert) return;
  expect(spec.model.hidden_size % spec.bert->heads == 0, "the heads fill a row");
  expect(spec.bert->padding_token.value_or(-1) + spec.model.max_length < spec.bert->positions,
         "every position is in the table");
}

}  // namespace

void run(const Input& input) {
  std::filesystem::create_directories(folder() / "1_Pooling");
  set_file("config.json", input[0]);
  set_file("modules.json", input[1]);
  set_file("1_Pooling/config.json", input[2]);
  set_file("config_sentence_transformers.json", input[3]);
  set_file("sentence_bert_config.json", input[4]);
  set_file("tokenizer_config.json", input[5]);
  accepts([] { check_model(read_config(folder(), "")); });
  const SentenceFiles files = read_sentence_files(folder());
  expect(files.max_length.value_or(1) > 0 && files.dimensions.value_or(1) > 0,
         "sizes are positive");
  expect(!files.pooling || files.scored_tokens.empty(), "a model either embeds or scores");
}

}  // namespace sailfin::fuzz
