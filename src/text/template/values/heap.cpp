#include "text/template/values/heap.h"

#include <cstring>

namespace keel::jinja {
namespace {

// Lies before the bytes of a growable value.
struct Room {
  size_t used_bytes;
  size_t capacity_bytes;
};

[[noreturn]] void refuse_excess(std::string_view what, size_t limit, std::string_view unit) {
  raise_error({what, std::to_string(limit), unit, "; look for a runaway loop, or shorten the input"});
}

}  // namespace

void Heap::refuse_steps() { refuse_excess("rendering takes more than ", kMaxSteps, " steps"); }

void Heap::refuse_depth() {
  raise_error({"values or calls are nested more than ", std::to_string(kMaxDepth),
               " levels deep; look for one that contains itself"});
}

void Heap::check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes)
    refuse_excess("a string or the output is longer than ", kMaxTextBytes >> 20, " MiB");
}

void Heap::check_item_count(size_t count) {
  if (count > kMaxItems) refuse_excess("a list has more than ", kMaxItems, " items");
}

void* Heap::allocate(size_t bytes) {
  used_bytes_ += bytes + alignof(Value);
  if (used_bytes_ > kMaxMemoryBytes)
    refuse_excess("rendering takes more than ", kMaxMemoryBytes >> 20, " MiB of memory");
  return memory_.allocate(bytes == 0 ? 1 : bytes, alignof(Value));
}

const void* Heap::copy(const void* data, size_t bytes) {
  void* place = allocate(bytes);  // even an empty copy has an address of its own
  return bytes == 0 ? place : std::memcpy(place, data, bytes);
}

Value Heap::string(std::string_view text, bool safe) {
  check_text_size(text.size());
  return string_value({static_cast<const char*>(copy(text.data(), text.size())), text.size()}, safe);
}

Value Heap::row(Kind kind, std::span<const Value> items) {
  check_item_count(items.size());
  return view_value(kind, copy(items.data(), items.size_bytes()), items.size());
}

Value Heap::dict(std::span<const Entry> entries) {
  check_item_count(entries.size());
  return view_value(Kind::kDict, copy(entries.data(), entries.size_bytes()), entries.size());
}

Value Heap::generator(std::span<const Value> items) {
  return object_value(Kind::kGenerator, make<Generator>(row(Kind::kList, items).items()));
}

Value Heap::join(Value left, Value right) {
  if (right.size == 0) return left;
  if (left.size == 0) return right;
  const bool text = left.is(Kind::kString);
  const size_t count = size_t{left.size} + right.size;
  (text ? check_text_size : check_item_count)(count);
  const size_t unit = text ? 1 : sizeof(Value);
  const size_t left_bytes = left.size * unit;
  const size_t bytes = count * unit;

  Room* room = left.growable ? static_cast<Room*>(const_cast<void*>(left.data)) - 1 : nullptr;
  if (room == nullptr || room->used_bytes != left_bytes || room->capacity_bytes < bytes) {
    const size_t capacity = bytes + bytes / 2 + 32;
    room = new (allocate(sizeof(Room) + capacity)) Room{left_bytes, capacity};
    std::memcpy(static_cast<void*>(room + 1), left.data, left_bytes);
  }
  std::memcpy(reinterpret_cast<char*>(room + 1) + left_bytes, right.data, bytes - left_bytes);
  room->used_bytes = bytes;
  Value joined = view_value(left.kind, room + 1, count);
  joined.growable = true;
  return joined;
}

void Heap::append_repeated(std::string& out, std::string_view text, int64_t times) {
  if (times <= 0 || text.empty()) return;
  check_text_size(times);
  const size_t bytes = times * text.size();
  check_text_size(out.size() + bytes);
  charge_scan(bytes);
  const size_t start = out.size();
  out.reserve(start + bytes);
  out += text;
  while (out.size() < start + bytes) out.append(out, start, start + bytes - out.size());
}

void Heap::push(std::vector<Value>& items, Value item) {
  check_item_count(items.size() + 1);
  charge();
  items.push_back(item);
}

}  // namespace keel::jinja
