#include "checkpoint/hub/remote_repo.h"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>
#include <utility>

#include "checkpoint/hub/names.h"
#include "checkpoint/hub/refusal.h"
#include "checkpoint/hub/retry.h"
#include "core/error.h"
#include "core/json.h"
#include "core/parse_number.h"

namespace sailfin::hub {
namespace {

constexpr int kBadRequest = 400;
constexpr std::string_view kNoRevision = "RevisionNotFound";
constexpr std::size_t kLargestListing = std::size_t{64} << 20;

std::string first_header(const Response& response, const char* name, const char* otherwise) {
  return response.header(response.headers.contains(name) ? name : otherwise);
}

std::string unquote_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<Listing> parse_listing(std::string_view text) {
  try {
    const Json model = parse_json(text, "the listing");
    Listing listing;
    model.at("sha").get_to(listing.commit);
    for (const Json& file : model.at("siblings")) {
      listing.files.insert(file.at("rfilename").get<std::string>());
    }
    if (!is_sha1(listing.commit)) return std::nullopt;
    return listing;
  } catch (const Error&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

RemoteRepo::RemoteRepo(const Settings& settings, std::string name)
    : settings_(settings), name_(std::move(name)), session_(settings) {}

Listing RemoteRepo::list(const std::string& revision) {
  const std::string url =
      fmt::format("{}/api/{}{}/revision/{}", settings_.endpoint,
                  is_dataset_name(name_) ? "" : "models/", name_, url_segment(revision));
  const auto not_a_listing = [&] {
    return HubError(url + " is not a model's file list; check HF_ENDPOINT and any proxy");
  };
  std::string body;
  const auto append = [&](const Response& /*response*/, std::string_view piece) {
    if (body.size() > kLargestListing) throw not_a_listing();
    body += piece;
  };
  const Response response =
      send({.url = url, .timeout = settings_.lookup_timeout, .on_body = append});
  if (response.header("x-error-code") == kNoRevision) {
    fail("{} has no revision '{}'; name one of its branches, tags or commits", name_, revision);
  }
  std::optional<Listing> listing = parse_listing(body);
  if (!listing) throw not_a_listing();
  if (is_sha1(revision) && listing->commit != revision) {
    throw HubError(fmt::format("{} lists another commit, {}; check HF_ENDPOINT and any proxy", url,
                               listing->commit));
  }
  return std::move(*listing);
}

RemoteFile RemoteRepo::describe(const std::string& commit, const std::string& file_name) {
  const std::string url = file_url(commit, file_name);
  // The hub describes a large file in its redirect to a store, which knows it by another ETag.
  const Response response =
      send({.url = url, .timeout = settings_.lookup_timeout, .final_header = "x-linked-size"});
  const std::string hash = unquote_etag(first_header(response, "x-linked-etag", "etag"));
  const auto size =
      parse_non_negative<std::int64_t>(first_header(response, "x-linked-size", "content-length"));
  if (!size || !(is_sha1(hash) || is_sha256(hash))) {
    throw HubError(url + " comes without its hash or size; check HF_ENDPOINT and any proxy");
  }
  return {.commit = commit, .name = file_name, .hash = hash, .size = *size};
}

void RemoteRepo::read(const RemoteFile& file, std::int64_t first_byte, const Sink& sink) {
  const std::string url = file_url(file.commit, file.name);
  std::optional<std::int64_t> offset;
  const auto forward = [&](const Response& response, std::string_view piece) {
    if (!offset) offset = response.is_partial() ? first_byte : 0;
    if (std::ssize(piece) > file.size - *offset) {
      throw HubError(fmt::format("{} is longer than the {} bytes announced", url, file.size));
    }
    sink(*offset, piece);
    *offset += std::ssize(piece);
  };
  const Response response = send({.url = url,
                                  .timeout = settings_.download_timeout,
                                  .first_byte = first_byte,
                                  .on_body = forward});
  if (!response.ok()) throw HubError(fmt::format("{} answered HTTP {}", url, response.status));
  if (const std::int64_t end = offset.value_or(first_byte); end < file.size) {
    throw TransientError(fmt::format("{} ended after {} of {} bytes", url, end, file.size));
  }
}

std::string RemoteRepo::file_url(const std::string& commit, const std::string& file_name) const {
  std::string url = fmt::format("{}/{}/resolve/{}", settings_.endpoint, name_, commit);
  for (const auto& part : std::filesystem::path(file_name)) url += "/" + url_segment(part);
  return url;
}

Response RemoteRepo::send(HttpRequest request) {
  const Token token = settings_.credentials->token(session_);
  request.token = token.secret;
  Response response = session_.send(request);
  if (response.status >= kBadRequest && response.header("x-error-code") != kNoRevision) {
    throw_refusal(response, request.url, settings_.endpoint, name_, token);
  }
  return response;
}

}  // namespace sailfin::hub
