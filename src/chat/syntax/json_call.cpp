#include "chat/syntax/json_call.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cctype>
#include <utility>

#include "core/json.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

/// What a JSON string holds, or nothing for any other text.
std::string unquoted(const std::string& text) {
  if (!text.starts_with('"')) return {};
  const Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? value.get<std::string>() : std::string();
}

class JsonCall final : public CallReader {
 public:
  explicit JsonCall(bool needs_arguments) : needs_arguments_(needs_arguments) {}

  Status push(char byte) override {
    if (state_ == State::kKey || state_ == State::kValue) return read_token(byte);
    if (is_space(byte)) return Status::kReading;
    switch (state_) {
      case State::kStart:
        return expect(byte == '{', State::kBeforeKey);
      case State::kBeforeKey:
        return byte == '"' ? begin_token(byte, State::kKey) : close(byte);
      case State::kAfterKey:
        return expect(byte == ':', State::kBeforeValue);
      case State::kBeforeValue:
        return begin_value(byte);
      default:
        if (byte == ',') return expect(true, State::kBeforeKey);
        // Numbers, booleans and null are of no use, and are passed over here.
        return is_scalar_part(byte) ? Status::kReading : close(byte);
    }
  }

 private:
  enum class State : std::uint8_t {
    kStart,
    kBeforeKey,
    kKey,
    kAfterKey,
    kBeforeValue,
    kValue,
    kAfterValue,
  };

  static bool is_scalar_part(char byte) {
    return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '.' || byte == '-' ||
           byte == '+';
  }

  /// Arguments that came before the name give way to any after it: only those can be constrained.
  bool is_at_arguments() const {
    return name.empty() && (key_ == "arguments" || key_ == "parameters");
  }

  Status expect(bool is_met, State next) {
    state_ = next;
    return is_met ? Status::kReading : Status::kBroken;
  }

  Status begin_value(char byte) {
    if (byte != '"' && byte != '{' && byte != '[') {
      return expect(is_scalar_part(byte), State::kAfterValue);
    }
    is_streaming_ = byte == '{' && is_at_arguments();
    if (is_streaming_) {
      arguments.clear();
      has_arguments_ = true;
      name = found_name_;
    }
    return begin_token(byte, State::kValue);
  }

  Status begin_token(char byte, State state) {
    token_.clear();
    state_ = state;
    return read_token(byte);
  }

  Status read_token(char byte) {
    (is_streaming_ ? arguments : token_) += byte;
    if (!scanner_.ends_with(byte)) return Status::kReading;
    const bool was_streaming = std::exchange(is_streaming_, false);
    if (state_ == State::kKey) {
      key_ = unquoted(token_);
      return expect(true, State::kAfterKey);
    }
    if (key_ == "name" && found_name_.empty()) found_name_ = unquoted(token_);
    if (!was_streaming && is_at_arguments()) {
      // Some models quote the arguments, as the API does.
      arguments = token_.starts_with('"') ? unquoted(token_) : token_;
      has_arguments_ = !arguments.empty();
    }
    return expect(true, State::kAfterValue);
  }

  Status close(char byte) {
    if (byte != '}' || found_name_.empty() || (needs_arguments_ && !has_arguments_)) {
      return Status::kBroken;
    }
    if (!has_arguments_) arguments = "{}";
    name = found_name_;
    return Status::kDone;
  }

  bool needs_arguments_;
  State state_ = State::kStart;
  ValueScanner scanner_;
  std::string token_;
  std::string key_;
  std::string found_name_;
  bool has_arguments_ = false;
  bool is_streaming_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_json_call(bool needs_arguments) {
  return std::make_unique<JsonCall>(needs_arguments);
}

std::string json_call_start(std::string_view name, std::string_view arguments_key) {
  return fmt::format(R"({{"name": "{}", "{}": )", name, arguments_key);
}

}  // namespace sailfin
