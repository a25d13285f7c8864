#include "server/pooling/pooling_writer.h"

#include <fmt/compile.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <functional>
#include <iterator>
#include <numeric>

#include "core/base64.h"
#include "core/json_text.h"
#include "server/reply/random_id.h"

namespace sailfin {
namespace {

/// Some clients would read "1" as an integer.
void append_number(std::string& text, float value) {
  const std::size_t start = text.size();
  fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}"), value);
  if (text.find_first_of(".e", start) == std::string::npos) text += ".0";
}

void append_embedding(std::string& text, std::span<const float> values, std::optional<DType> type) {
  if (type) {
    std::string bytes(values.size() * size_of(*type), '\0');
    convert(values.data(), DType::kFloat32, bytes.data(), *type, values.size());
    text.append("\"").append(to_base64(bytes)).append("\"");
    return;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    text += i == 0 ? '[' : ',';
    append_number(text, values[i]);
  }
  text += ']';
}

/// The inputs that the reply lists.
std::vector<std::size_t> order_of(const PoolingReply& reply, const PoolingResult& result) {
  std::vector<std::size_t> order(result.tokens.size());
  std::iota(order.begin(), order.end(), 0);
  if (reply.route != PoolingRoute::kRerank) return order;
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t index) { return result.values[index]; });
  if (reply.top_n > 0) order.resize(std::min(order.size(), reply.top_n));
  return order;
}

void append_item(std::string& text, const PoolingReply& reply, const PoolingResult& result,
                 std::size_t index) {
  text += fmt::format(R"({{"index":{},)", index);
  if (reply.route == PoolingRoute::kEmbeddings) {
    text += R"("object":"embedding","embedding":)";
    append_embedding(text, result.values_of(index), reply.packed_type);
  } else {
    if (!reply.documents.empty())
      text += fmt::format(R"("document":{{"text":{}}},)", to_text(reply.documents[index]));
    text += reply.route == PoolingRoute::kScore ? R"("object":"score","score":)"
                                                : R"("relevance_score":)";
    append_number(text, result.values[index]);
  }
  text += '}';
}

}  // namespace

std::string write_pooling_reply(const PoolingReply& reply, const PoolingResult& result) {
  constexpr std::size_t kIdDigits = 32;
  std::size_t tokens = 0;
  for (const std::vector<TokenId>& own : result.tokens) tokens += own.size();
  const bool ranks = reply.route == PoolingRoute::kRerank;
  const std::string id =
      fmt::format("{}-{}", reply.route == PoolingRoute::kEmbeddings ? "embd" : "score",
                  reply.request_id.empty() ? random_id(kIdDigits) : reply.request_id);
  std::string text = fmt::format(
      R"({{"id":{},{}"model":{},"usage":{{"prompt_tokens":{},"total_tokens":{}}},"{}":[)",
      to_text(id), ranks ? "" : fmt::format(R"("object":"list","created":{},)", std::time(nullptr)),
      to_text(reply.model), tokens, tokens, ranks ? "results" : "data");
  for (const std::size_t index : order_of(reply, result)) {
    if (text.back() != '[') text += ',';
    append_item(text, reply, result, index);
  }
  return text += "]}";
}

}  // namespace sailfin
