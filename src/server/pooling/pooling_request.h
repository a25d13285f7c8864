#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/json_field.h"
#include "sailfin/pooling.h"

namespace sailfin {

enum class PoolingRoute : std::uint8_t { kEmbeddings, kScore, kRerank };

/// What a reply needs beside the model's result.
struct PoolingReply {
  PoolingRoute route = PoolingRoute::kEmbeddings;
  std::string model;
  std::string request_id;
  /// Set if embeddings are sent as the base64 of values of this type.
  std::optional<DType> packed_type;
  /// Zero means all.
  std::size_t top_n = 0;
  /// The texts to give back, if any.
  std::vector<std::string> documents;
};

struct PoolingCall {
  PoolingRequest request;
  PoolingReply reply;
};

/// Reads the body of that route. Throws RequestError.
PoolingCall read_pooling_call(const JsonField& fields, PoolingRoute route);

/// The route that a body is meant for, by its fields.
PoolingRoute pooling_route_of(const JsonField& fields);

}  // namespace sailfin
