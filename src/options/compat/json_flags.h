#pragma once

#include <string>
#include <vector>

namespace sailfin {

/// Turns vLLM's `--flag.a.b 1 --flag.c=x` into `--flag={"a":{"b":1},"c":"x"}`, and its `-O3` into
/// `-O=3`. Throws Error.
std::vector<std::string> with_dotted_keys_joined(const std::vector<std::string>& arguments);

/// The JSON object `object`, or an empty one, with `key` set to the JSON text `value`. Throws
/// Error, naming `flag`.
std::string with_json_key(const std::string& object, const std::string& key,
                          const std::string& value, const std::string& flag);

}  // namespace sailfin
