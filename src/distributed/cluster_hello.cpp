#include "distributed/cluster_hello.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "core/parse_number.h"
#include "distributed/secret.h"

namespace sailfin {
namespace {

constexpr const char* kNonce = "the nonce of a shared secret";

// A string travels as "<length>:<bytes>".
std::optional<std::string> take_string(std::string_view& bytes) {
  std::size_t size = 0;
  const auto [end, error] = std::from_chars(bytes.data(), bytes.data() + bytes.size(), size);
  bytes.remove_prefix(end - bytes.data());
  if (error != std::errc() || !bytes.starts_with(':') || size >= bytes.size()) return std::nullopt;
  std::string text(bytes.substr(1, size));
  bytes.remove_prefix(1 + size);
  return text;
}

std::optional<std::string> value_of(const NamedValues& values, const std::string& name) {
  const auto found = std::ranges::find(values, name, &NamedValues::value_type::first);
  if (found == values.end()) return std::nullopt;
  return found->second;
}

}  // namespace

std::string pack_values(const NamedValues& values) {
  std::string bytes;
  for (const auto& [name, value] : values) {
    bytes += fmt::format("{}:{}{}:{}", name.size(), name, value.size(), value);
  }
  return bytes;
}

std::optional<NamedValues> unpack_values(std::string_view bytes) {
  NamedValues values;
  while (!bytes.empty()) {
    std::optional<std::string> name = take_string(bytes);
    std::optional<std::string> value = take_string(bytes);
    if (!name || !value) return std::nullopt;
    values.emplace_back(std::move(*name), std::move(*value));
  }
  return values;
}

Hello Hello::of(const ClusterOptions& options) {
  Hello hello{.node = options.node, .fingerprint = {{"--nnodes", std::to_string(options.nodes)}}};
  hello.fingerprint.insert(hello.fingerprint.end(), options.fingerprint.begin(),
                           options.fingerprint.end());
  if (!options.secret.empty()) hello.nonce = random_token();
  return hello;
}

std::optional<Hello> Hello::unpack(std::string_view bytes) {
  const std::optional<NamedValues> values = unpack_values(bytes);
  if (!values || values->empty()) return std::nullopt;
  const std::optional<int> node = parse_number<int>(values->front().second);
  if (!node) return std::nullopt;
  Hello hello{.node = *node,
              .fingerprint = {values->begin() + 1, values->end()},
              .nonce = value_of(*values, kNonce).value_or("")};
  std::erase_if(hello.fingerprint, [](const auto& entry) { return entry.first == kNonce; });
  return hello;
}

std::string Hello::pack() const {
  return pack_values({{"--node-rank", std::to_string(node)}}) + pack_values(fingerprint) +
         (nonce.empty() ? "" : pack_values({{kNonce, nonce}}));
}

std::string Hello::differences_from(const Hello& leader) const {
  std::string differences;
  const auto compare = [&](const std::string& name) {
    const std::optional<std::string> expected = value_of(leader.fingerprint, name);
    const std::optional<std::string> own = value_of(fingerprint, name);
    if (own == expected) return;
    differences +=
        fmt::format("{}{} is {} on node 0, but {} on node {}", differences.empty() ? "" : "; ",
                    name, expected.value_or("not set"), own.value_or("not set"), node);
  };
  for (const auto& [name, value] : leader.fingerprint) compare(name);
  for (const auto& [name, value] : fingerprint) {
    if (!value_of(leader.fingerprint, name)) compare(name);
  }
  return differences;
}

}  // namespace sailfin
