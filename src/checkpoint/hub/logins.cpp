#include "checkpoint/hub/logins.h"

#include <boost/property_tree/ini_parser.hpp>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string_view>

#include "checkpoint/hub/cache_file.h"
#include "core/error.h"
#include "core/files.h"
#include "core/log.h"

namespace sailfin::hub {
namespace {

namespace fs = std::filesystem;
using Tree = boost::property_tree::ptree;

constexpr std::string_view kProfilePrefix = "oauth-";

Tree read_sections(const fs::path& path) try {
  Tree sections;
  std::istringstream text(read_text_file(path));
  boost::property_tree::read_ini(text, sections);
  return sections;
} catch (const boost::property_tree::ini_parser_error& error) {
  fail("line {} of {} is damaged: {}", error.line(), path.string(), error.message());
}

Login login_of(const std::string& name, const Tree& fields) {
  Login login = {.name = name,
                 .token = fields.get("hf_token", ""),
                 .refresh_token = fields.get("refresh_token", "")};
  if (const auto time = fields.get_optional<std::int64_t>("expires_at")) login.expires_at = *time;
  return login;
}

/// In place, so that the file keeps its mode, and a link or a mount of it stays one.
void overwrite(const fs::path& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) {
    log_warning("The renewed login cannot be saved in {}; run `hf auth login`", path.string());
  }
}

}  // namespace

Logins::Logins(const std::optional<fs::path>& token_file) {
  if (!token_file) return;
  token_file_ = *token_file;
  path_ = token_file->parent_path() / "stored_tokens";
  if (std::error_code ignored; !fs::exists(path_, ignored)) return;
  try {
    for (const auto& [name, fields] : read_sections(path_)) {
      if (fields.count("hf_token") > 0) logins_.push_back(login_of(name, fields));
    }
  } catch (const Error& error) {
    log_warning("The stored logins are left out: {}", error.what());
  }
}

std::vector<std::string> Logins::profiles() const {
  std::vector<std::string> names;
  for (const Login& login : logins_) {
    if (!login.name.starts_with(kProfilePrefix)) continue;
    names.push_back(login.name.substr(kProfilePrefix.size()));
  }
  return names;
}

std::optional<Login> Logins::of_profile(const std::string& profile) const {
  const auto found =
      std::ranges::find(logins_, std::string(kProfilePrefix) + profile, &Login::name);
  return found == logins_.end() ? std::nullopt : std::optional(*found);
}

std::optional<Login> Logins::with_token(const std::string& token) const {
  const auto found = std::ranges::find(logins_, token, &Login::token);
  return found == logins_.end() ? std::nullopt : std::optional(*found);
}

Login Logins::renew(const Login& login,
                    const std::function<Grant(const std::string&)>& refresh) const try {
  // A grant that could not be saved would spend the refresh token that the file holds.
  const CacheFile is_writable(path_);
  CacheFile lock_file(path_.string() + ".lock");
  lock_file.lock("another renewal of the login");

  Tree sections = read_sections(path_);
  const auto section = sections.find(login.name);
  if (section == sections.not_found()) fail("it is no longer in {}", path_.string());
  Tree& fields = section->second;
  if (Login saved = login_of(login.name, fields); saved.token != login.token) return saved;

  const Grant grant = refresh(login.refresh_token);
  fields.put("hf_token", grant.token);
  if (!grant.refresh_token.empty()) fields.put("refresh_token", grant.refresh_token);
  fields.erase("expires_at");
  if (grant.lifetime) fields.put("expires_at", (unix_time() + *grant.lifetime).count());
  std::ostringstream text;
  boost::property_tree::write_ini(text, sections);
  overwrite(path_, text.str());

  std::string active;
  std::ifstream(token_file_) >> active;
  if (active == login.token) overwrite(token_file_, grant.token);
  return login_of(login.name, fields);
} catch (const fs::filesystem_error& error) {
  fail("cannot write {}: {}", error.path1().string(), error.code().message());
}

}  // namespace sailfin::hub
