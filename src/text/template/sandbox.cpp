#include "text/template/sandbox.h"

#include <fmt/core.h>

#include "text/template/value.h"

namespace sailfin::jinja {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20;
constexpr std::size_t kMaxValueBytes = 64 * kMebibyte;
constexpr std::size_t kMaxMemory = 512 * kMebibyte;
constexpr std::size_t kBytesPerObject = 256;

}  // namespace

void Reservation::release() const { Sandbox::current->memory_ -= bytes_; }

void Reservation::grow(std::size_t bytes) {
  Sandbox* const current = Sandbox::current;
  if (current == nullptr) return;
  Sandbox::spend_bytes(bytes);
  if (current->memory_ + bytes > kMaxMemory) {
    throw OverLimit(
        fmt::format("the template holds more than {} MiB of memory", kMaxMemory / kMebibyte));
  }
  current->memory_ += bytes;
  bytes_ += bytes;
}

Sandbox::Sandbox(std::size_t max_steps) : max_steps_(max_steps) { current = this; }

Sandbox::~Sandbox() {
  objects_.clear();
  current = nullptr;
}

void Sandbox::refuse_steps() {
  throw OverLimit(fmt::format("the template takes more than {} steps", current->max_steps_));
}

void Sandbox::refuse_depth() {
  throw OverLimit(fmt::format("the template recurses deeper than {} levels", kMaxDepth));
}

void Sandbox::check_size(std::size_t bytes, std::size_t count) {
  if (current != nullptr && count > 0 && bytes > kMaxValueBytes / count) {
    throw OverLimit(fmt::format("the template builds a text or list of more than {} MiB",
                                kMaxValueBytes / kMebibyte));
  }
}

void Sandbox::keep(std::unique_ptr<Object> object) {
  object->reservation_.grow(kBytesPerObject);
  current->objects_.push_back(std::move(object));
}

TextBuilder& TextBuilder::operator<<(std::string_view piece) {
  Sandbox::spend_steps(1);
  Sandbox::check_size(text_.size() + piece.size());
  reservation_.grow(piece.size());
  text_ += piece;
  return *this;
}

}  // namespace sailfin::jinja
