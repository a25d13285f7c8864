#include "text/template/template_files.h"

#include "core/error.h"
#include "core/files.h"
#include "text/template/json_value.h"

namespace sailfin {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Value;
using std::filesystem::path;

bool has_template(const TemplateFiles& files) { return files.general || files.for_tools; }

std::optional<TemplateSource> read_if_present(const path& file) {
  if (!std::filesystem::exists(file)) return std::nullopt;
  return TemplateSource{read_text_file(file), file};
}

void read_jinja_files(const path& folder, TemplateFiles& files) {
  const path named = folder / "additional_chat_templates";
  files.general = read_if_present(named / "default.jinja");
  if (!files.general) files.general = read_if_present(folder / "chat_template.jinja");
  files.for_tools = read_if_present(named / "tool_use.jinja");
}

void add_named_template(const Value& name, const Value& text, const path& file,
                        TemplateFiles& files) {
  const TemplateSource source{text.as_string(), file};
  if (name.as_string() == "default") files.general = source;
  if (name.as_string() == "tool_use") files.for_tools = source;
}

void read_json_templates(const Dict& config, const path& file, TemplateFiles& files) try {
  const Value templates = config.get("chat_template");
  if (templates.is_absent_or_none()) return;
  if (templates.is(Kind::kString)) {
    files.general = {templates.as_string(), file};
  } else if (templates.is(Kind::kDict)) {
    for (const auto& [name, text] : templates.as_dict())
      add_named_template(name, text, file, files);
  } else {
    for (const Value& entry : templates.items()) {
      add_named_template(entry.as_dict().get("name"), entry.as_dict().get("template"), file, files);
    }
  }
} catch (const Error&) {
  fail("chat_template in {} must be a string, or a list of objects with a name and a template",
       file.string());
}

/// A token is written as its text, or as an object with that `content`. Null removes it.
void set_token(const Value& name, const Value& token, Dict& tokens) {
  const Value text = token.is(Kind::kDict) ? token.as_dict().get("content") : token;
  if (text.is(Kind::kString)) {
    tokens.set(name, text);
  } else if (text.is(Kind::kNone)) {
    tokens.set(name, Value::undefined(name));
  }
}

void read_special_tokens(const Dict& config, Dict& tokens) {
  for (const auto& [name, token] : config) {
    if (name.as_string().ends_with("_token")) set_token(name, token, tokens);
  }
  if (const Value extra = config.get("extra_special_tokens"); extra.is(Kind::kDict)) {
    for (const auto& [name, token] : extra.as_dict()) set_token(name, token, tokens);
  }
}

}  // namespace

TemplateFiles read_template_files(const path& folder) {
  const path config_file = folder / "tokenizer_config.json";
  const path processor_file = folder / "chat_template.json";
  const Value config = jinja::read_dict_if_present(config_file);

  TemplateFiles files;
  read_jinja_files(folder, files);
  if (!has_template(files)) read_json_templates(config.as_dict(), config_file, files);
  if (!has_template(files)) {
    read_json_templates(jinja::read_dict_if_present(processor_file).as_dict(), processor_file,
                        files);
  }

  if (const Value name = config.as_dict().get("tokenizer_class"); name.is(Kind::kString)) {
    files.tokenizer_class = name.as_string();
  }
  read_special_tokens(config.as_dict(), files.special_tokens);
  // transformers reads the older file only beside a config of the older kind, and then it wins.
  if (config.as_dict().get("added_tokens_decoder").is_absent()) {
    const Value older = jinja::read_dict_if_present(folder / "special_tokens_map.json");
    read_special_tokens(older.as_dict(), files.special_tokens);
  }
  return files;
}

}  // namespace sailfin
