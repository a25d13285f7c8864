#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/error.h"

// Values travel between nodes as their bytes: nodes have checked that they run one version.
// A type that holds vectors lists its members in a function `members(T&, visit)`.

namespace sailfin {

template <typename T>
concept Flat = std::is_trivially_copyable_v<T>;

class WireWriter {
 public:
  template <typename... Values>
  void operator()(const Values&... values) {
    (write(values), ...);
  }

  std::string take() { return std::move(bytes_); }

 private:
  template <typename T>
  void write(const T& value) {
    if constexpr (Flat<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    } else {
      members(const_cast<T&>(value), *this);
    }
  }

  template <typename T>
  void write(const std::vector<T>& values) {
    write(values.size());
    if constexpr (Flat<T>) {
      bytes_.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    } else {
      for (const T& value : values) write(value);
    }
  }

  void write(const std::string& text) {
    write(text.size());
    bytes_ += text;
  }

  template <typename T>
  void write(const std::shared_ptr<const T>& value) {
    write(value != nullptr);
    if (value) write(*value);
  }

  std::string bytes_;
};

/// Throws Error if the bytes run out.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : bytes_(bytes) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (read(values), ...);
  }

 private:
  void expect(std::size_t bytes) const {
    if (bytes > bytes_.size()) fail("a message from another node is cut short");
  }

  void copy_to(void* target, std::size_t bytes) {
    expect(bytes);
    if (bytes > 0) std::memcpy(target, bytes_.data(), bytes);
    bytes_.remove_prefix(bytes);
  }

  template <typename T>
  void read(T& value) {
    if constexpr (Flat<T>) {
      copy_to(&value, sizeof(T));
    } else {
      members(value, *this);
    }
  }

  template <typename T>
  void read(std::vector<T>& values) {
    std::size_t count = 0;
    read(count);
    expect(count);
    values.resize(count);
    if constexpr (Flat<T>) {
      copy_to(values.data(), count * sizeof(T));
    } else {
      for (T& value : values) read(value);
    }
  }

  void read(std::string& text) {
    std::size_t count = 0;
    read(count);
    expect(count);
    text.resize(count);
    copy_to(text.data(), count);
  }

  template <typename T>
  void read(std::shared_ptr<const T>& value) {
    bool is_present = false;
    read(is_present);
    if (!is_present) return;
    auto made = std::make_shared<T>();
    read(*made);
    value = std::move(made);
  }

  std::string_view bytes_;
};

template <typename... Values>
std::string encode(const Values&... values) {
  WireWriter writer;
  writer(values...);
  return writer.take();
}

template <typename T>
T decode(std::string_view bytes) {
  T value = {};
  WireReader reader(bytes);
  reader(value);
  return value;
}

}  // namespace sailfin
