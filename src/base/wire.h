#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"

// Values as bytes, between processes of one version. Not for files that outlive a job.
//
// Plain structs travel as they are. One that holds strings or vectors lists its members:
//   auto fields() { return std::tie(name, sizes); }
namespace shardwright {
namespace wire {

struct Writer {
  std::string bytes;
  void move(void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
};

struct Reader {
  std::string_view bytes;
  void move(void* data, size_t size) {
    if (size > bytes.size()) throw Failure("a message between ranks is cut short");
    std::memcpy(data, bytes.data(), size);
    bytes.remove_prefix(size);
  }
};

// One walk serves both directions. What it assigns while writing is what was there.
template <typename Stream, typename Value>
void walk(Stream& stream, Value& value) {
  if constexpr (std::is_trivially_copyable_v<Value>) {
    stream.move(&value, sizeof value);
  } else if constexpr (requires { value.fields(); }) {
    std::apply([&](auto&... field) { (walk(stream, field), ...); }, value.fields());
  } else if constexpr (requires { value.index(); }) {
    size_t kind = value.index();
    walk(stream, kind);
    [&]<size_t... Kinds>(std::index_sequence<Kinds...>) {
      ((Kinds == kind && kind != value.index() ? void(value.template emplace<Kinds>()) : void()),
       ...);
    }(std::make_index_sequence<std::variant_size_v<Value>>());
    std::visit([&](auto& chosen) { walk(stream, chosen); }, value);
  } else {
    size_t size = value.size();
    walk(stream, size);
    value.resize(size);
    if constexpr (std::is_trivially_copyable_v<typename Value::value_type>) {
      if (size > 0) stream.move(value.data(), size * sizeof value[0]);
    } else {
      for (auto& element : value) walk(stream, element);
    }
  }
}

}  // namespace wire

template <typename Value>
std::string to_bytes(Value value) {
  wire::Writer writer;
  wire::walk(writer, value);
  return std::move(writer.bytes);
}

template <typename Value>
Value from_bytes(std::string_view bytes) {
  Value value{};
  wire::Reader reader{bytes};
  wire::walk(reader, value);
  return value;
}

}  // namespace shardwright
