#pragma once

#include <string>

#include "checkpoint/hub/credentials.h"
#include "checkpoint/hub/http.h"

// Turns an answer that is no success into an error with its cause and the fix.
namespace sailfin::hub {

/// A server's words, cut short and without what could steer a terminal.
std::string printable(std::string text);

/// Throws TransientError, with the pause that the server asks for, if waiting may help. A pause of
/// more than an hour is a HubError.
void throw_if_transient(const Response& response, const std::string& problem);

/// For a request about `repo` that was sent with `token`. Throws HubError or TransientError.
[[noreturn]] void throw_refusal(const Response& response, const std::string& url,
                                const std::string& endpoint, const std::string& repo,
                                const Token& token);

}  // namespace sailfin::hub
