#include "text/grammar/translation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <string>
#include <utility>
#include <variant>

#include "core/error.h"
#include "core/json.h"
#include "text/grammar/limits.h"
#include "text/grammar/schema.h"

namespace sailfin {
namespace {

/// XGrammar only warns of what it leaves out of a grammar. This is the latest such warning.
thread_local std::string omission;

xgrammar::Grammar from_structural_tag(Json tag, const xgrammar::TokenizerInfo& vocabulary) {
  auto result =
      xgrammar::Grammar::FromStructuralTag(prepare_structural_tag(std::move(tag)), vocabulary);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&result)) {
    throw Error(std::visit([](const auto& cause) { return cause.what(); }, *error));
  }
  return std::get<xgrammar::Grammar>(std::move(result));
}

xgrammar::Grammar from_schema(Json schema) {
  return xgrammar::Grammar::FromJSONSchema(prepare_schema(std::move(schema)),
                                           /*any_whitespace=*/true, std::nullopt, std::nullopt,
                                           /*strict_mode=*/true, kMostSpaces);
}

xgrammar::Grammar answer_of(const Constraint& constraint,
                            const xgrammar::TokenizerInfo& vocabulary) {
  const std::string& text = constraint.text;
  if (text.find('\0') != std::string::npos) fail("it holds a NUL character; escape it");
  switch (constraint.kind) {
    case Constraint::Kind::kJsonSchema:
      return from_schema(parse_json(text, "the schema"));
    case Constraint::Kind::kStructuralTag:
      return from_structural_tag(parse_json(text, "the structural tag"), vocabulary);
    case Constraint::Kind::kRegex:
      check_parts(parts_of_text(text));
      return xgrammar::Grammar::FromRegex(text);
    case Constraint::Kind::kGrammar:
      check_parts(parts_of_text(text));
      return text.find("::=") != std::string::npos ? xgrammar::Grammar::FromEBNF(text)
                                                   : xgrammar::Grammar::FromLark(text, vocabulary);
  }
  fail("its kind is unknown");
}

Json reasoning_of(const Constraint& constraint) {
  const auto then_breaks = [](const Json& format) {
    const Json breaks = {{"type", "regex"}, {"pattern", R"(\n{0,2})"}};
    return Json{{"type", "sequence"}, {"elements", Json::array({format, breaks})}};
  };
  const Json reasoning = {{"type", "tag"},
                          {"begin", constraint.reasoning_start},
                          {"content", {{"type", "any_text"}}},
                          {"end", constraint.reasoning_end}};
  if (constraint.reasoning_start.empty()) return then_breaks(reasoning);
  // A model that does not want to reason may begin with the closing tag alone.
  const Json end_alone = {{"type", "const_string"}, {"value", constraint.reasoning_end}};
  return {{"type", "optional"},
          {"content",
           then_breaks({{"type", "or"}, {"elements", Json::array({reasoning, end_alone})}})}};
}

}  // namespace

xgrammar::CompiledGrammar translate(const Constraint& constraint,
                                    const xgrammar::TokenizerInfo& vocabulary,
                                    xgrammar::GrammarCompiler compiler) {
  omission.clear();
  xgrammar::Grammar grammar = answer_of(constraint, vocabulary);
  if (!constraint.reasoning_end.empty()) {
    const Json tag = {{"type", "structural_tag"}, {"format", reasoning_of(constraint)}};
    grammar = xgrammar::Grammar::Concat({from_structural_tag(tag, vocabulary), grammar});
  }
  xgrammar::CompiledGrammar compiled = compiler.CompileGrammar(grammar);
  if (!omission.empty()) throw Error(omission);
  return compiled;
}

}  // namespace sailfin

// XGrammar is built to leave these two to its user.
namespace xgrammar {

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw sailfin::Error(message);
}

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
void LogMessageImpl(const std::string& file, int /*line*/, int /*level*/,
                    const std::string& message) {
  if (file.ends_with("json_schema_converter.cc") || message.starts_with("Lookahead")) {
    sailfin::omission =
        message.substr(0, std::min(message.find("; ignoring"), message.find("; falling back")));
  }
}

}  // namespace xgrammar
