#include "binding/pooling.h"

#include <nlohmann/json.hpp>

#include <chrono>
#include <utility>

#include "core/base64.h"
#include "server/pooling/pooling_request.h"

namespace sailfin::binding {

PoolingBatch::PoolingBatch(Engine& engine, const JsonField& body) {
  const PoolingRequest request = read_pooling_call(body, pooling_route_of(body)).request;
  const auto promise = std::make_shared<std::promise<PoolingResult>>();
  result_ = promise->get_future();
  submission_ = engine.pool(
      request, [promise](PoolingResult result) { promise->set_value(std::move(result)); });
}

Json PoolingBatch::poll() {
  if (result_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) return {};
  const PoolingResult result = result_.get();
  if (!result.error.empty()) throw Error(result.error);
  // Printing and parsing the numbers would take longer than a GPU does to make them.
  const std::string_view bytes(reinterpret_cast<const char*>(result.values.data()),
                               sizeof(float) * result.values.size());
  return {{"values", to_base64(bytes)}, {"tokens", result.tokens}};
}

}  // namespace sailfin::binding
