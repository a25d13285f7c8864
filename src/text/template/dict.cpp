#include <algorithm>
#include <functional>

#include "core/error.h"
#include "text/template/operators.h"
#include "text/template/value.h"

namespace sailfin::jinja {
namespace {

constexpr std::size_t kMaxScannedEntries = 16;
/// Most messages and scopes need no more.
constexpr std::size_t kFirstEntries = 4;

/// Equal values hash alike, such as 1, 1.0 and true.
std::size_t hash_of(const Value& key) {
  Sandbox::spend_steps(1);
  if (key.is(Kind::kString)) {
    Sandbox::spend_bytes(key.as_string().size());
    return std::hash<std::string>()(key.as_string());
  }
  if (key.is_number()) return std::hash<double>()(key.as_float());
  std::size_t hash = 0;
  if (key.is(Flavor::kTuple)) {
    constexpr std::size_t kMultiplier = 1'000'003;
    for (const Value& item : key.items()) hash = hash * kMultiplier + hash_of(item);
  }
  return hash;
}

std::uint64_t bit_of(const std::string& name) {
  // An empty string has its terminator there.
  return std::uint64_t{1} << (static_cast<unsigned char>(name[0]) + 11 * name.size()) % 64;
}

}  // namespace

std::optional<std::size_t> Dict::place_of(const Value& key) const {
  if (!places_ && key.is(Kind::kString)) {
    const std::string& name = key.as_string();
    if ((name_bits_ & bit_of(name)) == 0) return std::nullopt;
    for (std::size_t place = 0; place < entries_.size(); ++place) {
      const Value& other = entries_[place].key;
      if (!other.is(Kind::kString) || other.as_string().size() != name.size()) continue;
      if (other.as_string()[0] != name[0]) continue;
      Sandbox::spend_bytes(name.size());
      if (other.as_string() == name) return place;
    }
    return std::nullopt;
  }
  if (!places_) {
    for (std::size_t place = 0; place < entries_.size(); ++place) {
      if (equal(entries_[place].key, key)) return place;
    }
    return std::nullopt;
  }
  for (auto [match, last] = places_->equal_range(hash_of(key)); match != last; ++match) {
    Sandbox::spend_steps(1);
    if (equal(entries_[match->second].key, key)) return match->second;
  }
  return std::nullopt;
}

const Value* Dict::find(const Value& key) const {
  const auto place = place_of(key);
  return place ? &entries_[*place].value : nullptr;
}

Value Dict::get(std::string_view key) const {
  const Value* value = find(Value(key));
  return value != nullptr ? *value : Value();
}

void Dict::set(const Value& key, Value value) {
  if (key.is(Kind::kDict) || key.is(Flavor::kList)) fail("a {} cannot be a key", key.type_name());
  Sandbox::spend_steps(1);
  if (const auto place = place_of(key)) {
    entries_[*place].value = std::move(value);
    return;
  }
  if (entries_.size() == entries_.capacity()) {
    const std::size_t more = std::max(entries_.size(), kFirstEntries);
    const bool needs_places = entries_.size() + more > kMaxScannedEntries;
    reservation_.grow(more * sizeof(Entry) * (needs_places ? 2 : 1));
    entries_.reserve(entries_.size() + more);
  }
  if (key.is(Kind::kString)) name_bits_ |= bit_of(key.as_string());
  entries_.push_back({key, std::move(value)});
  if (entries_.size() <= kMaxScannedEntries) return;
  if (!places_) places_ = std::make_unique<decltype(places_)::element_type>();
  for (std::size_t place = places_->size(); place < entries_.size(); ++place) {
    places_->emplace(hash_of(entries_[place].key), place);
  }
}

void Dict::clear() {
  entries_.clear();
  places_.reset();
  name_bits_ = 0;
}

void Dict::update(const Dict& other) {
  for (const auto& [key, value] : other) set(key, value);
}

}  // namespace sailfin::jinja
