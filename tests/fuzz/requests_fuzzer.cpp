// The one part is a request's body, which the readers of every route get. The engine is scripted.

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "chat/formats/formats.h"
#include "core/json_quick.h"
#include "engine/request/validation.h"
#include "fuzz/harness.h"
#include "server/anthropic/messages_request.h"
#include "server/fleet/ticket.h"
#include "server/openai/generation_request.h"
#include "server/openai/responses/response_request.h"
#include "server/pooling/pooling_request.h"
#include "server/request/constraints.h"
#include "server/request/image_parts.h"
#include "server/request/transfer_params.h"
#include "server/request/unsupported_fields.h"
#include "server/scripted_engine.h"
#include "server/sglang/sglang_request.h"

namespace sailfin::fuzz {
namespace {

void check_quick_parser(std::string_view body) {
  const std::optional<Json> quick = parse_json_quickly(body);
  if (!quick) return;
  const Json wanted = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  expect(!wanted.is_discarded() && quick->dump() == wanted.dump(), "both parsers read the same");
}

void validate(const std::vector<Request>& requests, const Engine& engine) {
  const EngineInfo info = {
      .vocab_size = engine.info().vocab_size, .max_model_len = 4096, .has_tokenizer = true};
  expect(!requests.empty(), "a body that is accepted asks for something");
  for (const Request& request : requests) {
    const AcceptedRequest accepted = accept_request(request, {.eos_tokens = {2}}, info);
    expect(std::ssize(accepted.prompt) + accepted.max_tokens <= info.max_model_len,
           "a request fits the context");
  }
}

/// Any other exception would be status 500.
template <typename Read, typename Rename>
void expect_success_or_400(const Read& read, const Rename& rename) try {
  read();
} catch (const RequestError& error) {
  accepts<RequestError>([&] { rename(error); });
} catch (const Error& error) {
  expect(false, error.what());
}

void read_ticket(const JsonField& fields) {
  const bool may_have_one = has_ticket(fields);
  expect_success_or_400(
      [&] {
        if (read_phase(fields, {.offers = true, .fetches = true}) != Phase::kDecode) return;
        expect(may_have_one, "a request that fetches pages gets a thread that may wait");
        Ticket::read(fields[kTransferField], Signer("a secret that the fuzzer lacks"));
        expect(false, "a ticket needs a signature");
      },
      [](const RequestError& /*error*/) {});
}

}  // namespace

void run(const Input& input) {
  check_quick_parser(input[0]);
  static const Engine kEngine({});
  engine_script().info.takes_images = input[0].size() % 2 == 0;
  const Json body = parse_body(input[0]);
  find_image_parts(body);
  const JsonField fields(body);
  accepts<RequestError>([&] { refuse_unsupported_fields(fields, BodyKind::kChat); });
  asks_for_constraint(fields);
  read_ticket(fields);
  expect_success_or_400(
      [&] {
        const PoolingCall call = read_pooling_call(fields, pooling_route_of(fields));
        expect(!call.request.inputs.empty(), "a body that is accepted has a text");
      },
      [](const RequestError& /*error*/) {});

  const std::size_t size = input[0].size();
  std::vector<const CallFormat*> formats = call_formats();
  formats.push_back(nullptr);
  const CallFormat* calls = formats[size % formats.size()];
  const bool is_harmony = calls == &harmony_calls();
  const ReasoningFormat* reasoning = is_harmony ? &harmony_reasoning() : &think_reasoning();
  const ChatStyle style = {.reasoning = size % 5 < 3 ? reasoning : nullptr,
                           .calls = calls,
                           .hoists_system = size % 2 == 0};
  engine_script().writes_harmony = is_harmony;
  const bool is_chat = body.contains("messages");
  const auto rename = [&](const RequestError& error) { in_client_terms(error, fields, is_chat); };
  if (is_chat) {
    expect_success_or_400(
        [&] { validate(read_chat_request(fields, kEngine, style).requests, kEngine); }, rename);
    anthropic::asks_for_grammar(fields);
    expect_success_or_400(
        [&] {
          const std::int64_t count = anthropic::count_tokens(fields, kEngine, style);
          const Request request = anthropic::read_request(fields, kEngine, style).request;
          expect(std::ssize(request.prompt) == count, "count_tokens counts the prompt");
          validate({request}, kEngine);
        },
        [&](const RequestError& error) { anthropic::in_messages_terms(error, fields); });
  }
  if (body.contains("input")) {
    response_has_constraint(fields);
    expect_success_or_400(
        [&] { validate({read_response_request(fields, kEngine, style).request}, kEngine); },
        [&](const RequestError& error) { in_response_terms(error, fields); });
  }
  if (body.contains("prompt")) {
    expect_success_or_400(
        [&] { validate(read_completion_request(fields, kEngine).requests, kEngine); }, rename);
  }
  if (body.contains("text") || body.contains("input_ids")) {
    expect_success_or_400([&] { validate(read_sglang_request(fields, kEngine).requests, kEngine); },
                          [&](const RequestError& error) { in_sglang_terms(error, fields); });
  }
}

}  // namespace sailfin::fuzz
