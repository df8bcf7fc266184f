// The memory and the allowance of work of one rendering. Nothing is freed before its end, so values need no
// counts of references, and one that refers to itself leaks nothing.
#pragma once

#include <memory_resource>
#include <new>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "text/template/template_error.h"
#include "text/template/values/value.h"

namespace keel::jinja {

class Heap {
 public:
  explicit Heap(int64_t now) : now_seconds(now) {}

  void charge(size_t steps = 1) {
    steps_left_ -= static_cast<int64_t>(steps);
    if (steps_left_ < 0) refuse_steps();
  }
  // For text that is copied or searched in bulk, and for text that is read a character at a time.
  void charge_scan(size_t bytes) { charge(1 + bytes / 32); }
  void charge_walk(size_t bytes) { charge(1 + bytes / 2); }

  static void check_text_size(size_t bytes);
  static void check_item_count(size_t count);

  template <class Object, class... Args>
  Object* make(Args&&... args) {
    static_assert(std::is_trivially_destructible_v<Object>);
    return new (allocate(sizeof(Object))) Object{std::forward<Args>(args)...};
  }
  // Absent values, to be filled in.
  template <class Slot = Value>
  Slot* slots(size_t count) {
    check_item_count(count);
    return new (allocate(count * sizeof(Slot))) Slot[count]();
  }

  // These copy what they are given.
  Value string(std::string_view text, bool safe = false);
  Value row(Kind kind, std::span<const Value> items);
  Value dict(std::span<const Entry> entries);
  Value generator(std::span<const Value> items);
  // Two strings, lists or tuples, end to end. Adding to a result again and again takes linear time.
  Value join(Value left, Value right);

  // These grow something under construction, within the limits.
  void append(std::string& out, std::string_view text) {
    if (out.size() + text.size() > kMaxTextBytes) check_text_size(out.size() + text.size());
    charge_scan(text.size());
    out += text;
  }
  void append_repeated(std::string& out, std::string_view text, int64_t times);
  void push(std::vector<Value>& items, Value item);

  // One level of any recursion.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) {
      heap.charge();
      if (++heap.depth_ > kMaxDepth) refuse_depth();
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  const int64_t now_seconds;
  int line = 1;  // the one being rendered

 private:
  [[noreturn]] static void refuse_steps();
  [[noreturn]] static void refuse_depth();
  void* allocate(size_t bytes);
  const void* copy(const void* data, size_t bytes);

  std::pmr::monotonic_buffer_resource memory_{size_t{16} << 10};
  size_t used_bytes_ = 0;
  int64_t steps_left_ = kMaxSteps;
  int depth_ = 0;
};

}  // namespace keel::jinja
