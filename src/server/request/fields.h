#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "sailfin/request.h"

namespace sailfin {

/// Throws RequestError unless `body` is a JSON object.
Json parse_body(std::string_view body);

/// Throws RequestError, naming `field`, unless `value` is an array of token ids.
std::vector<TokenId> to_token_ids(const Json& value, const std::string& field);

/// Throws RequestError, saying that `field` must be `expected` and what `value` is instead.
[[noreturn]] void reject_type(const std::string& field, std::string_view expected,
                              const Json& value);

/// A typed view of a request's JSON object. A null field counts as absent, and one of the wrong
/// type throws RequestError. Ranges are the Engine's to check.
class Fields {
 public:
  /// Errors name a field as `prefix` plus its key.
  explicit Fields(const Json& object, std::string prefix = {});

  const Json* find(std::string_view key) const;
  const Json& required(std::string_view key) const;

  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  const Json* object(std::string_view key) const;
  /// From one string or an array of them.
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<TokenId> token_ids(std::string_view key) const;
  /// From an object whose keys are token ids.
  std::map<TokenId, double> numbers_by_token(std::string_view key) const;

  /// As errors name that field.
  std::string name_of(std::string_view key) const;

 private:
  const Json* find_of_type(std::string_view key, bool (Json::*has_type)() const,
                           std::string_view expected) const;

  const Json& object_;
  std::string prefix_;
};

}  // namespace sailfin
