#include "engine/pooling/job_reader.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/error.h"
#include "engine/request/validation.h"
#include "text/template/parsed_conversation.h"

namespace sailfin {
namespace {

using Tokens = std::vector<TokenId>;

/// Of one request. A query counts once for each document, so a short body could ask for any number.
constexpr std::size_t kMostTokens = 1 << 25;

/// Which input an error is about.
struct Place {
  const char* field = "";
  std::size_t index = 0;
};

/// The tokens at the ends of a text that truncation spares.
struct Ends {
  std::size_t before = 0;
  std::size_t after = 0;
};

Ends common_ends(const Tokens& one, const Tokens& other) {
  const std::size_t before = std::ranges::mismatch(one, other).in1 - one.begin();
  return {before, static_cast<std::size_t>(std::mismatch(one.rbegin(), one.rend() - before,
                                                         other.rbegin(), other.rend() - before)
                                               .first -
                                           one.rbegin())};
}

/// The `longest_first` of `tokenizers`: a short text stays whole, and two long ones share the room.
std::pair<std::size_t, std::size_t> share_room(std::size_t first, std::size_t second,
                                               std::size_t room) {
  if (first + second <= room) return {first, second};
  const std::size_t shorter = std::min({first, second, room / 2});
  return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
}

void check_limit(const char* field, std::optional<std::int64_t> limit) {
  if (limit && *limit < 1) reject(field, "{} must be at least 1, not {}", field, *limit);
}

class JobReader {
 public:
  JobReader(const PoolingRequest& request, const PoolingSource& source)
      : request_(request), source_(source), room_(read_room()), variables_(read_variables()) {
    check_limit("max_tokens_per_query", request.max_tokens_per_query);
    check_limit("max_tokens_per_doc", request.max_tokens_per_doc);
  }

  PoolingJob read() {
    const std::vector<PoolingInput>& inputs = request_.inputs;
    const std::vector<PoolingInput>& queries = request_.queries;
    const bool embeds = queries.empty();
    if (embeds && source_.spec.scores()) {
      reject("model",
             "the model is a reranker, and makes no embeddings; ask it for scores, as at /rerank");
    }
    const char* const field = embeds ? "input" : "documents";
    if (inputs.empty()) reject(field, "{} must have at least one text", field);
    if (queries.size() > 1 && queries.size() != inputs.size()) {
      reject("queries", "there are {} queries for {} documents; give one, or one for each",
             queries.size(), inputs.size());
    }
    const bool activates = request_.use_activation.value_or(source_.uses_activation);
    job_ = {.width = read_width(), .priority = request_.priority};
    if (embeds) {
      job_.normalizes = activates;
      add_singles(inputs, field, asked_prompt().value_or(source_.sentence.default_prompt), {});
    } else if (source_.spec.scores()) {
      job_.takes_sigmoid = activates;
      add_pairs(asked_prompt().value_or(source_.sentence.default_prompt));
    } else {
      job_.normalizes = true;
      job_.queries = queries.size();
      add_singles(queries, "queries", asked_prompt().value_or(prompt_for({"query"})),
                  request_.max_tokens_per_query);
      // The result repeats a lone query's tokens for each document.
      spend(job_.texts.front().tokens.size() * (inputs.size() - queries.size()), {"queries"});
      add_singles(inputs, field, prompt_for({"document", "passage", "corpus"}),
                  request_.max_tokens_per_doc);
    }
    return std::move(job_);
  }

 private:
  std::size_t read_room() const {
    constexpr const char* kField = "truncate_prompt_tokens";
    const std::int64_t asked = request_.truncate_prompt_tokens.value_or(-1);
    if (asked == -1) return source_.max_length;
    if (asked < 1 || asked > source_.max_length) {
      reject(kField, "{} must be from 1 to the model's {} tokens, or -1 for those, not {}", kField,
             source_.max_length, asked);
    }
    return asked;
  }

  Json read_variables() const {
    constexpr const char* kField = "chat_template_kwargs";
    Json variables = Json::parse(source_.sentence.template_variables);
    if (request_.instruction) variables["instruction"] = *request_.instruction;
    if (request_.chat_template_kwargs.empty()) return variables;
    const Json given = parse_variables(request_.chat_template_kwargs);
    if (!given.empty() && !source_.uses_template) {
      reject(kField, "{} has no effect, as this model's texts go through no template; leave it out",
             kField);
    }
    variables.update(given);
    return variables;
  }

  std::size_t read_width() const {
    const std::optional<std::int64_t> asked = request_.dimensions;
    if (source_.spec.scores()) {
      if (asked) reject("dimensions", "a reranker's scores have no dimensions");
      return 1;
    }
    const std::int64_t all = source_.spec.model.hidden_size;
    if (!asked) return source_.dimensions;
    if (*asked < 1 || *asked > all)
      reject("dimensions", "dimensions must be from 1 to {}, not {}", all, *asked);
    const auto& allowed = source_.allowed_dimensions;
    if (allowed && *asked != all && std::ranges::count(*allowed, *asked) == 0) {
      reject("dimensions", "dimensions is {}, but the model was trained only for {}{}{}", *asked,
             fmt::join(*allowed, ", "), allowed->empty() ? "" : " and ", all);
    }
    return *asked;
  }

  std::optional<std::string> asked_prompt() const {
    const std::optional<std::string>& name = request_.prompt_name;
    if (!name) return request_.instruction;
    if (request_.instruction)
      reject("prompt_name", "prompt_name and instruction do not go together");
    const auto& prompts = source_.sentence.prompts;
    if (prompts.contains(*name)) return prompts.at(*name);
    // sentence-transformers gives every model these two.
    if (name == "query") return prompt_for({"query"});
    if (name == "document") return prompt_for({"document", "passage", "corpus"});
    std::string names = "query, document";
    for (const auto& [known, text] : prompts) {
      if (known != "query" && known != "document") names += ", " + known;
    }
    reject("prompt_name", "the model has no prompt called '{:.100}', only {}", *name, names);
  }

  std::string prompt_for(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (source_.sentence.prompts.contains(name)) return source_.sentence.prompts.at(name);
    }
    return source_.sentence.default_prompt;
  }

  void add_singles(const std::vector<PoolingInput>& inputs, const char* field,
                   const std::string& prompt, std::optional<std::int64_t> limit) {
    std::optional<std::size_t> prompt_tokens;
    for (Place place = {field}; place.index < inputs.size(); ++place.index) {
      const PoolingInput& input = inputs[place.index];
      if (std::holds_alternative<Tokens>(input)) {
        add({cut(cut(tokens_of(input, {}, place), limit), cutting_room())}, place);
      } else if (source_.uses_template) {
        add_rendered(prompt, {{.role = "user", .content = text_of(input, limit, place)}}, place);
      } else {
        const Tokenizer& tokenizer = tokenizer_for(place);
        const std::size_t added = tokenizer.frame({}, request_.add_special_tokens).tokens.size();
        const Tokens tokens = cut(cut(tokens_of(input, prompt, place), limit), cutting_room(added));
        add(tokenizer.frame(tokens, request_.add_special_tokens), place);
        if (source_.sentence.pools_prompt || prompt.empty()) continue;
        if (!prompt_tokens) prompt_tokens = count_prompt(prompt, place);
        PoolingText& text = job_.texts.back();
        text.skipped = static_cast<std::int32_t>(std::min(*prompt_tokens, text.tokens.size() - 1));
      }
    }
  }

  /// With the special tokens before it.
  std::size_t count_prompt(const std::string& prompt, const Place& place) {
    const Tokenizer& tokenizer = tokenizer_for(place);
    const auto framed = [&](TokenId token) {
      return tokenizer.frame({&token, 1}, request_.add_special_tokens).tokens;
    };
    return common_ends(framed(0), framed(1)).before + encode(prompt, place).size();
  }

  void add_pairs(const std::string& prompt) {
    Tokens query_tokens;
    std::string query_text;
    for (Place place = {"documents"}; place.index < request_.inputs.size(); ++place.index) {
      const PoolingInput& document = request_.inputs[place.index];
      const Place query_place = {"queries", place.index};
      const PoolingInput* const new_query =
          place.index < request_.queries.size() ? &request_.queries[place.index] : nullptr;
      if (source_.uses_template) {
        if (new_query != nullptr)
          query_text = text_of(*new_query, request_.max_tokens_per_query, query_place);
        add_rendered(prompt,
                     {{.role = "query", .content = query_text},
                      {.role = "document",
                       .content = text_of(document, request_.max_tokens_per_doc, place)}},
                     place);
        continue;
      }
      if (new_query != nullptr)
        query_tokens =
            cut(tokens_of(*new_query, prompt, query_place), request_.max_tokens_per_query);
      add_pair(query_tokens, cut(tokens_of(document, {}, place), request_.max_tokens_per_doc),
               place);
    }
  }

  void add_pair(std::span<const TokenId> query, std::span<const TokenId> document,
                const Place& place) {
    const Tokenizer& tokenizer = tokenizer_for(place);
    if (const auto room =
            cutting_room(tokenizer.frame({}, {}, request_.add_special_tokens).tokens.size())) {
      const auto [first, second] = share_room(query.size(), document.size(), *room);
      query = request_.truncates_start ? query.last(first) : query.first(first);
      document = request_.truncates_start ? document.last(second) : document.first(second);
    }
    spend(query.size(), place);
    add(tokenizer.frame(query, document, request_.add_special_tokens), place);
  }

  /// The template writes the special tokens that it wants, and truncation spares what it puts at
  /// the side that is cut: a reranker's score is read at the end of that.
  void add_rendered(const std::string& prompt, std::vector<Message> messages, const Place& place) {
    if (!prompt.empty()) messages.insert(messages.begin(), {.role = "system", .content = prompt});
    Tokens tokens = encode(render(messages, place), place);
    if (const auto room = cutting_room(); room && std::ssize(tokens) > *room) {
      const auto filled_with = [&](const char* filler) {
        for (Message& message : messages) {
          if (message.role != "system") message.content = filler;
        }
        return encode(render(messages, place), place);
      };
      const Ends ends = common_ends(filled_with("0"), filled_with("1 2 3"));
      const std::size_t spared = request_.truncates_start ? ends.before : ends.after;
      cutting_room(spared);
      const std::size_t excess = tokens.size() - *room;
      const auto first =
          request_.truncates_start ? tokens.begin() + spared : tokens.end() - spared - excess;
      tokens.erase(first, first + excess);
    }
    add({std::move(tokens)}, place);
  }

  std::string render(const std::vector<Message>& messages, const Place& place) const try {
    const bool prompts = JsonField(variables_, "chat_template_kwargs")
                             .boolean("add_generation_prompt")
                             .value_or(false);
    return source_.text.render(
        {.messages = messages, .variables = variables_, .add_generation_prompt = prompts});
  } catch (const RequestError& error) {
    throw RequestError(place.field, error.what());
  }

  /// What a text may keep beside so many added tokens, if it is to be truncated.
  std::optional<std::int64_t> cutting_room(std::size_t added = 0) const {
    if (!request_.truncate_prompt_tokens) return std::nullopt;
    if (added > room_) {
      reject("truncate_prompt_tokens",
             "truncate_prompt_tokens must leave room for the {} tokens that the model adds", added);
    }
    return room_ - added;
  }

  Tokens cut(Tokens tokens, std::optional<std::int64_t> limit) const {
    const std::int64_t excess = std::ssize(tokens) - limit.value_or(tokens.size());
    if (excess <= 0) return tokens;
    return request_.truncates_start ? Tokens(tokens.begin() + excess, tokens.end())
                                    : Tokens(tokens.begin(), tokens.end() - excess);
  }

  Tokens tokens_of(const PoolingInput& input, const std::string& prompt, const Place& place) {
    if (const auto* text = std::get_if<std::string>(&input)) return encode(prompt + *text, place);
    const auto& tokens = std::get<Tokens>(input);
    check_tokens(place.field, tokens, source_.spec.model.vocab_size);
    spend(tokens.size(), place);
    return tokens;
  }

  std::string text_of(const PoolingInput& input, std::optional<std::int64_t> limit,
                      const Place& place) {
    const auto* text = std::get_if<std::string>(&input);
    if (text != nullptr && !limit) return *text;
    const Tokens tokens = tokens_of(input, {}, place);
    if (text != nullptr && std::ssize(tokens) <= *limit) return *text;
    return tokenizer_for(place).decode(cut(tokens, limit), /*skip_special_tokens=*/false);
  }

  const Tokenizer& tokenizer_for(const Place& place) const {
    return source_.text.tokenizer_for(place.field);
  }

  Tokens encode(std::string_view text, const Place& place) {
    // Text that makes few tokens takes time too.
    constexpr std::size_t kBytesPerToken = 8;
    spend(text.size() / kBytesPerToken, place);
    Tokens tokens;
    try {
      tokens = tokenizer_for(place).encode(text, /*add_special_tokens=*/false);
    } catch (const RequestError& error) {
      throw RequestError(place.field, error.what());
    }
    spend(tokens.size() - std::min(tokens.size(), text.size() / kBytesPerToken), place);
    return tokens;
  }

  void spend(std::size_t tokens, const Place& place) {
    spent_ += tokens;
    if (spent_ > kMostTokens)
      reject(place.field, "the request has over {} tokens in all; split it", kMostTokens);
  }

  void add(TypedTokens text, const Place& place) {
    const auto [field, index] = place;
    if (text.tokens.empty()) reject(field, "{}[{}] has no tokens; leave it out", field, index);
    if (text.tokens.size() > room_) {
      reject(
          field,
          "This model's maximum context length is {} tokens, so {}[{}] is too long: {} tokens > {} "
          "maximum; shorten it, or set truncate_prompt_tokens to -1",
          room_, field, index, text.tokens.size(), room_);
    }
    // A tokenizer may know more than its model.
    check_tokens(field, text.tokens, source_.spec.model.vocab_size);
    const int types = source_.spec.bert ? source_.spec.bert->token_types : 1;
    for (int& type : text.types) type = std::min(type, types - 1);
    job_.texts.push_back({std::move(text.tokens), std::move(text.types)});
  }

  const PoolingRequest& request_;
  const PoolingSource& source_;
  /// The most tokens of a text, with all that is added to it.
  std::size_t room_;
  Json variables_;
  std::size_t spent_ = 0;
  PoolingJob job_;
};

}  // namespace

PoolingJob read_job(const PoolingRequest& request, const PoolingSource& source) {
  return JobReader(request, source).read();
}

}  // namespace sailfin
