#include "distributed/secret.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/constant_time.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/files.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;
using Bytes = std::array<unsigned char, kDigits / 2>;

std::string digits_of(const Bytes& bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

fs::path cache_folder() {
  if (const auto caches = environment_variable("XDG_CACHE_HOME")) return *caches;
  const auto home = environment_variable("HOME");
  if (!home) fail("HOME is not set");
  return fs::path(*home) / ".cache";
}

/// It appears whole, and of two servers that start together one wins.
void create_secret(const fs::path& file) {
  fs::create_directories(file.parent_path());
  std::string draft = file.string() + ".XXXXXX";
  const std::string secret = random_token();
  const int descriptor = mkostemp(draft.data(), O_CLOEXEC);
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), draft);
  const bool is_there = write(descriptor, secret.data(), secret.size()) == std::ssize(secret) &&
                        (link(draft.c_str(), file.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  close(descriptor);
  unlink(draft.c_str());
  if (!is_there) throw std::system_error(error, std::generic_category(), file.string());
}

}  // namespace

std::string read_shared_secret(const std::string& file) {
  constexpr std::size_t kLeastBytes = 16;
  std::optional<std::string> secret =
      file.empty() ? environment_variable("SAILFIN_KV_TRANSFER_SECRET") : read_text_file(file);
  if (!secret) return {};
  secret->erase(secret->find_last_not_of(" \t\r\n") + 1);
  if (secret->size() < kLeastBytes) {
    fail("the secret in {} must have at least {} bytes; `openssl rand -hex 32` makes one",
         file.empty() ? kSecretSources : file, kLeastBytes);
  }
  return *secret;
}

std::string users_own_secret() try {
  const fs::path file = cache_folder() / "sailfin" / "kv-transfer-secret";
  if (!fs::exists(file)) create_secret(file);
  struct stat status = {};
  if (stat(file.c_str(), &status) != 0 || status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    fail("{} is not this user's alone", file.string());
  }
  return read_shared_secret(file);
} catch (const std::exception& error) {
  fail("cannot keep a secret for this user's servers: {}; give one in {}", error.what(),
       kSecretSources);
}

std::string random_token() {
  Bytes bytes = {};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) fail("OpenSSL has no random numbers");
  return digits_of(bytes);
}

std::string Signer::sign(Parts parts) const {
  std::string text;
  for (const std::string_view part : parts) {
    text.append(std::to_string(part.size())).append(":").append(part);
  }
  Bytes bytes = {};
  if (HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data(),
           nullptr) == nullptr) {
    fail("OpenSSL has no HMAC-SHA256");
  }
  return digits_of(bytes);
}

bool Signer::has_signed(Parts parts, std::string_view signature) const {
  return are_equal(signature, sign(parts));
}

}  // namespace sailfin
