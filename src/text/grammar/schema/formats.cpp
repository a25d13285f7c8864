#include "text/grammar/schema/formats.h"

#include <fmt/core.h>

#include <map>
#include <string>

namespace sailfin::grammar {
namespace {

/// RFC 3339, less what common readers refuse: the year 0, leap seconds and small letters.
std::string date() {
  const std::string day_of_any_year = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
                                      R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string by_four = "(0[48]|[2468][048]|[13579][26])";
  return fmt::format(R"(((?!0000)\d{{4}}-{0}|(\d\d{1}|{1}00)-02-29))", day_of_any_year, by_four);
}

std::string time() {
  return fmt::format(R"({0}:[0-5]\d(\.\d{{1,9}})?(Z|[-+]{0}))", R"(([01]\d|2[0-3]):[0-5]\d)");
}

std::string duration() {
  const std::string time = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  return fmt::format(R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({0})?|{0}|\d+W))", time);
}

std::string ipv4() {
  return fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))");
}

/// Eight groups, of which one run may be left out. The last two may be an IPv4 address.
std::string ipv6() {
  const std::string group = "[[:xdigit:]]{1,4}";
  const auto last_groups = [&](int count) {
    if (count < 2) return count == 0 ? "" : group;
    return fmt::format("({0}:){{{1}}}({0}:{0}|{2})", group, count - 2, ipv4());
  };
  std::string pattern = last_groups(8) + "|::" + last_groups(7);
  for (int after = 0; after < 7; ++after) {
    pattern += fmt::format("|({0}(:{0}){{0,{1}}})?::{2}", group, 6 - after, last_groups(after));
  }
  return "(" + pattern + ")";
}

/// RFC 3986, or RFC 3987 with `more` letters.
std::string uri(const std::string& more, bool may_be_relative) {
  const auto letter = [&](const char* others) {
    return fmt::format(R"(([-\w.~!$&'()*+,;={}{}]|%[[:xdigit:]]{{2}}))", more, others);
  };
  const std::string segments = "(/" + letter(":@") + "*)*";
  const std::string authority =
      fmt::format(R"(//({}*@)?(\[{}\]|{}*)(:\d*)?{})", letter(":"), ipv6(), letter(""), segments);
  const auto path = [&](const char* at_start) {
    return fmt::format("({0}|/({1}+{2})?|{3}+{2})?", authority, letter(":@"), segments,
                       letter(at_start));
  };
  // No registered scheme is longer, and a model that has left it out would never get to the colon.
  const std::string absolute = "[A-Za-z][-+.A-Za-z0-9]{0,39}:" + path(":@");
  return fmt::format(R"(({0})(\?{1}*)?(#{1}*)?)",
                     may_be_relative ? absolute + "|" + path("@") : absolute, letter(":@/?"));
}

/// RFC 6570.
std::string uri_template() {
  const std::string escape = "%[[:xdigit:]]{2}";
  const std::string variable =
      fmt::format(R"((\w|{0})(\.?(\w|{0}))*(:[1-9]\d{{0,3}}|\*)?)", escape);
  return fmt::format(R"(([^\0- "'%<>\\^`{{|}}\x7f-\x9f]|{0}|\{{[+#./;?&]?{1}(,{1})*\}})*)", escape,
                     variable);
}

/// ECMAScript's syntax, with groups up to a depth.
std::string regex() {
  constexpr int kMostDepth = 5;
  const std::string plain_atom = R"([^\\^$|?*+()[]|\\.|\[(\\.|[^\\\]])+\])";
  const std::string quantifier = R"(([?*+]\??)?)";
  std::string pattern;
  for (int depth = 0; depth <= kMostDepth; ++depth) {
    const std::string group = fmt::format(R"(\((\?([:=!]|<[=!]|P?<\w+>))?{}\))", pattern);
    pattern = fmt::format(R"((({}|{}){}|[|^$]|\(\?[is]+\))*)", plain_atom, group, quantifier);
  }
  return pattern;
}

std::map<std::string_view, std::string> all_patterns() {
  const std::string label = "[[:alnum:]]([-[:alnum:]]{0,61}[[:alnum:]])?";
  const std::string atom = R"([-\w!#$%&'*+/=?^`{|}~]+)";
  const std::string pointer = "(/([^/~]|~[01])*)*";
  const std::string international = R"(\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{10000}-\u{1fffd})";
  return {
      {"date", date()},
      {"time", time()},
      {"date-time", date() + "T" + time()},
      {"duration", duration()},
      {"email", fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", atom, label)},
      {"hostname", fmt::format(R"((?=.{{1,253}}$){0}(\.{0})*)", label)},
      {"ipv4", ipv4()},
      {"ipv6", ipv6()},
      {"uuid", "[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"},
      {"uri", uri("", false)},
      {"uri-reference", uri("", true)},
      {"iri", uri(international, false)},
      {"iri-reference", uri(international, true)},
      {"uri-template", uri_template()},
      {"regex", regex()},
      {"json-pointer", pointer},
      {"relative-json-pointer", R"((0|[1-9]\d*)(#|)" + pointer + ")"},
  };
}

}  // namespace

std::string_view pattern_of_format(std::string_view format) {
  static const std::map<std::string_view, std::string> kPatterns = all_patterns();
  const auto found = kPatterns.find(format);
  return found != kPatterns.end() ? found->second : std::string_view();
}

}  // namespace sailfin::grammar
