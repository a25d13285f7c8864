#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/hub/credentials.h"

namespace sailfin::hub {

/// What huggingface_hub's environment variables ask for.
struct Settings {
  /// Without a trailing slash.
  std::string endpoint;
  std::filesystem::path cache;
  std::shared_ptr<Credentials> credentials;
  std::optional<std::string> ca_file;
  std::optional<std::string> ca_folder;
  /// How long the hub may stay silent during a look-up, and during a download.
  std::chrono::seconds lookup_timeout{};
  std::chrono::seconds download_timeout{};
  bool offline = false;
  bool draws_bar = false;
};

/// Takes the value of --hf-token, for the whole process, before it starts any thread: a token,
/// "true" for the stored one, or "false" for none. Empty leaves it to the environment.
void set_token_flag(const std::string& value);

/// Throws Error, naming the variable, for a value that makes no sense.
Settings read_settings();

}  // namespace sailfin::hub
