#include "text/grammar/schema/distinct.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "core/json.h"
#include "text/grammar/schema/numbers.h"
#include "text/reply/scanning.h"

namespace sailfin::grammar {
namespace {

/// The JSON value that ends before the last byte of the reply.
std::string_view last_value(std::string_view reply) {
  reply.remove_suffix(1);
  std::size_t start = reply.size();
  int depth = 0;
  for (bool is_in_string = false; start > 0; --start) {
    const char byte = reply[start - 1];
    if (byte == '"') {
      const std::string_view before = reply.substr(0, start - 1);
      const std::size_t backslashes = before.size() - (before.find_last_not_of('\\') + 1);
      is_in_string ^= backslashes % 2 == 0;
    } else if (!is_in_string) {
      if (depth == 0 && (byte == ',' || byte == '[' || byte == '{')) break;
      depth += (byte == ']' || byte == '}' ? 1 : 0) - (byte == '[' || byte == '{' ? 1 : 0);
    }
  }
  return trimmed(reply.substr(start));
}

Json parsed(std::string_view value) { return parse_json(value, "an item of the reply"); }

class ItemChain : public std::enable_shared_from_this<ItemChain> {
 public:
  ItemChain(Expressions& pool, UniqueItems array) : pool_(pool), array_(std::move(array)) {}

  /// `seen` has all the ways to write the `index` items before.
  Expr from(Count index, Expr seen) {
    const Expr item = array_.items[std::min<std::size_t>(index, array_.items.size() - 1)];
    const Expr close = index + 1 >= array_.least ? pool_.bytes_of("]") : kNothing;
    const Expr more = index + 1 >= array_.most ? kNothing : pause_after(index, seen);
    return pool_.sequence({pool_.spelled(pool_.without(item, seen), Spelling::kBytes),
                           array_.spaces, pool_.either({close, more})});
  }

 private:
  Expr pause_after(Count index, Expr seen) {
    return pool_.concat(pool_.bytes_of(","),
                        pool_.pause([self = shared_from_this(), index, seen](auto reply) {
                          return self->after(last_value(reply), index, seen);
                        }));
  }

  Expr after(std::string_view item, Count index, Expr seen) {
    // The item itself may have more digits than its value as a double has.
    const Expr itself = item.starts_with('"') ? kNothing : pool_.bytes_of(item);
    seen = pool_.either({seen, itself, spellings_of(parsed(item))});
    return pool_.concat(array_.spaces, from(index + 1, seen));
  }

  Expr spellings_of(const Json& value) {
    if (value.is_string()) {
      const Expr text = pool_.characters_of(value.get_ref<const std::string&>());
      const Expr quote = pool_.bytes_of("\"");
      return pool_.sequence({quote, pool_.spelled(text, Spelling::kAnyJson), quote});
    }
    if (value.is_number()) {
      if (!numbers_) numbers_.emplace(pool_);
      return numbers_->all_spellings(value);
    }
    if (!value.is_structured()) return pool_.bytes_of(value.dump());

    const Expr gap = pool_.star(pool_.one_of(SymbolSet::of(" \t\r\n,:")));
    std::vector<Expr> parts;
    for (const auto& [key, part] : value.items()) {
      const Expr name = value.is_object() ? spellings_of(key) : kEmpty;
      parts.push_back(pool_.sequence({name, gap, spellings_of(part), gap}));
    }
    const auto count = static_cast<Count>(parts.size());
    if (value.is_array()) {
      return pool_.sequence({pool_.bytes_of("["), gap, pool_.sequence(parts), pool_.bytes_of("]")});
    }
    // In any order, and some of them more than once.
    const Expr members = pool_.repeat(pool_.either(std::move(parts)), count, kUnbounded);
    return pool_.sequence({pool_.bytes_of("{"), gap, members, pool_.bytes_of("}")});
  }

  Expressions& pool_;
  UniqueItems array_;
  std::optional<Numbers> numbers_;
};

class MemberChain : public std::enable_shared_from_this<MemberChain> {
 public:
  MemberChain(Expressions& pool, DistinctMembers members)
      : pool_(pool), members_(std::move(members)) {}

  /// `seen` has the `index` names before.
  Expr from(Count index, Expr seen) {
    const Expr quote = pool_.bytes_of("\"");
    std::vector<Expr> ways;
    for (const auto& [names, value] : members_.kinds) {
      const auto rest = [self = shared_from_this(), index, seen, value = value](auto reply) {
        return self->after(parsed(last_value(reply)), index, seen, value);
      };
      ways.push_back(pool_.sequence({pool_.spelled(pool_.without(names, seen), Spelling::kJson),
                                     quote, members_.spaces, pool_.bytes_of(":"),
                                     index + 1 < members_.count ? pool_.pause(rest) : value}));
    }
    return pool_.concat(quote, pool_.either(std::move(ways)));
  }

 private:
  Expr after(const Json& name, Count index, Expr seen, Expr value) {
    if (!pool_.is_live(value)) return kNothing;
    seen = pool_.either({seen, pool_.characters_of(name.get_ref<const std::string&>())});
    return pool_.sequence({value, pool_.bytes_of(","), members_.spaces, from(index + 1, seen)});
  }

  Expressions& pool_;
  DistinctMembers members_;
};

}  // namespace

Expr unique_json_items(Expressions& pool, UniqueItems array) {
  return std::make_shared<ItemChain>(pool, std::move(array))->from(0, kNothing);
}

Expr distinct_json_members(Expressions& pool, DistinctMembers members) {
  return std::make_shared<MemberChain>(pool, std::move(members))->from(0, kNothing);
}

}  // namespace sailfin::grammar
