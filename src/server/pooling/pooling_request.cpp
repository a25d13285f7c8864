#include "server/pooling/pooling_request.h"

#include <nlohmann/json.hpp>

#include <initializer_list>
#include <limits>

#include "core/error.h"
#include "core/json_text.h"
#include "server/request/fields.h"
#include "server/request/prompts.h"

namespace sailfin {
namespace {

/// Bounds the reply, which is far larger than short texts are.
constexpr std::size_t kMostInputs = 16384;
constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();

/// Cohere and Jina wrap a text in an object.
PoolingInput read_input(const JsonField& field) {
  if (field.is_array()) return read_token_ids(field);
  if (field.is_object() && field.members().size() == 1 && field["text"].is_present())
    return field["text"].text();
  field.require(field.is_text(), "a string, token ids or an array of either");
  return field.text();
}

/// From the first of the names that the body has.
std::vector<PoolingInput> read_inputs(const JsonField& fields,
                                      std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const JsonField field = fields[name];
    if (!field.is_present()) continue;
    if (field.is_array() && field.size() == 0) reject(name, "{} must have at least one text", name);
    if (!is_batch(field.json())) return {read_input(field)};
    if (field.size() > kMostInputs) {
      reject(name, "{} has {} texts, and a request may have {}; split it", name, field.size(),
             kMostInputs);
    }
    std::vector<PoolingInput> inputs;
    for (const JsonField& item : field.items()) inputs.push_back(read_input(item));
    return inputs;
  }
  reject(*names.begin(), "{} is required", *names.begin());
}

/// Zero is none.
std::optional<std::int64_t> read_limit(const JsonField& field) {
  const std::int64_t limit = field.is_present() ? field.integer(0, kAny) : 0;
  return limit > 0 ? std::optional(limit) : std::nullopt;
}

void read_common_fields(const JsonField& fields, PoolingRequest& request) {
  for (const char* name : {"messages", "chat_template", "mm_processor_kwargs", "lora_path"}) {
    if (fields[name].is_present())
      reject(name, "{} is not supported for embeddings and scores", name);
  }
  fields["padding"].expect_text("do_not_pad");
  request.prompt_name = fields.text("prompt_name");
  if (!request.prompt_name) request.prompt_name = fields.text("input_type");
  request.instruction = fields.text("instruction");
  if (const Json* variables = fields.object("chat_template_kwargs"))
    request.chat_template_kwargs = to_text(*variables);
  request.add_special_tokens = fields.boolean("add_special_tokens").value_or(true);
  request.truncate_prompt_tokens = fields.integer("truncate_prompt_tokens");
  if (const JsonField side = fields["truncation_side"]; side.is_present()) {
    request.truncates_start = side.choose<bool>({{"left", true}, {"right", false}});
  }
  request.dimensions = fields.integer("dimensions");
  request.use_activation = fields.boolean("use_activation");
  if (!request.use_activation) request.use_activation = fields.boolean("normalize");
  request.priority = fields.integer("priority").value_or(0);
}

std::optional<DType> read_packed_type(const JsonField& fields) {
  const JsonField format = fields["encoding_format"];
  if (!format.is_present() || !format.choose<bool>({{"float", false}, {"base64", true}}))
    return std::nullopt;
  if (fields.text("endianness") != "native") fields["endianness"].expect_text("little");
  if (!fields["embed_dtype"].is_present()) return DType::kFloat32;
  return fields["embed_dtype"].choose<DType>(
      {{"float32", DType::kFloat32}, {"float16", DType::kFloat16}, {"bfloat16", DType::kBFloat16}});
}

void read_ranking(const JsonField& fields, PoolingCall& call) {
  if (call.request.queries.size() > 1)
    reject("query", "query must be one text; /score takes several");
  call.reply.top_n = read_limit(fields["top_n"]).value_or(0);
  if (!fields.boolean("return_documents").value_or(true)) return;
  for (const PoolingInput& document : call.request.inputs) {
    const auto* text = std::get_if<std::string>(&document);
    call.reply.documents.push_back(text != nullptr ? *text : "");
  }
}

}  // namespace

PoolingCall read_pooling_call(const JsonField& fields, PoolingRoute route) {
  PoolingCall call = {.reply = {.route = route}};
  PoolingRequest& request = call.request;
  read_common_fields(fields, request);
  if (route == PoolingRoute::kEmbeddings) {
    request.inputs = read_inputs(fields, {"input"});
    call.reply.packed_type = read_packed_type(fields);
    return call;
  }
  request.max_tokens_per_query = read_limit(fields["max_tokens_per_query"]);
  request.max_tokens_per_doc = read_limit(fields["max_tokens_per_doc"]);
  const bool ranks = route == PoolingRoute::kRerank;
  request.queries =
      ranks ? read_inputs(fields, {"query"}) : read_inputs(fields, {"queries", "text_1", "data_1"});
  request.inputs = read_inputs(fields, {"documents", "items", "text_2", "data_2"});
  if (ranks) read_ranking(fields, call);
  return call;
}

PoolingRoute pooling_route_of(const JsonField& fields) {
  if (fields.find("input") != nullptr) return PoolingRoute::kEmbeddings;
  return fields.find("query") != nullptr ? PoolingRoute::kRerank : PoolingRoute::kScore;
}

}  // namespace sailfin
