// Keys, iteration, indices and slices.
#include <algorithm>
#include <array>

#include "text/template/values/characters.h"
#include "text/template/values/operations.h"

namespace keel::jinja {
namespace {

Value character_by_index(Heap& heap, Value string, int64_t index) {
  const std::string_view text = string.text();
  size_t at = text.size();
  if (index >= 0) {
    at = skip_characters(text, 0, index);
    heap.charge_scan(4 * at);
  } else {
    for (; index < 0 && at > 0; ++index) at = previous_character(text, at);
    heap.charge_scan(4 * (text.size() - at));
  }
  if (index < 0 || at == text.size()) return {};
  return string_value(character_at(text, at), string.safe);
}

struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride stride_of(int64_t length, Value start, Value stop, Value step) {
  for (const Value bound : {start, stop, step}) {
    if (!bound.is_absent_or_none() && !bound.is_whole()) {
      raise_error({"a slice takes integers, not ", describe(bound)});
    }
  }
  const int64_t stride = step.is_whole() ? std::clamp(step.integer, -length - 1, length + 1) : 1;
  if (stride == 0) raise_error({"a slice's step cannot be 0"});
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = length + lowest;
  const auto place = [&](Value bound, int64_t otherwise) {
    if (!bound.is_whole()) return otherwise;
    return std::clamp(bound.integer < 0 ? bound.integer + length : bound.integer, lowest, highest);
  };
  const int64_t first = place(start, stride > 0 ? lowest : highest);
  const int64_t end = place(stop, stride > 0 ? highest : lowest);
  return {first, stride, std::max<int64_t>(0, (end - first + stride + (stride > 0 ? -1 : 1)) / stride)};
}

Value slice_string(Heap& heap, Value string, Stride stride) {
  const std::string_view text = string.text();
  if (stride.count == 0) return string_value("", string.safe);
  size_t at = skip_characters(text, 0, stride.first);
  if (stride.step == 1) {
    heap.charge_scan(4 * (at + stride.count));
    return string_value(text.substr(at, skip_characters(text, at, stride.count) - at), string.safe);
  }
  heap.charge_walk(text.size());
  std::string out(character_at(text, at));
  for (int64_t i = 1; i < stride.count; ++i) {
    if (stride.step > 0) at = skip_characters(text, at, stride.step);
    for (int64_t back = stride.step; back < 0; ++back) at = previous_character(text, at);
    out += character_at(text, at);
  }
  return heap.string(out, string.safe);
}

bool is_indexed(Value value) { return value.is_list_or_tuple() || value.is(Kind::kRange); }

}  // namespace

bool is_hashable(Heap& heap, Value value) {
  if (value.is(Kind::kTuple)) {
    const Heap::Level level(heap);
    heap.charge(value.size);
    return std::ranges::all_of(value.items(), [&](Value item) { return is_hashable(heap, item); });
  }
  return !value.is(Kind::kList) && !value.is(Kind::kDict) && !value.is(Kind::kKeys) &&
         !value.is(Kind::kItems);
}

const Entry* find_entry(Heap& heap, std::span<const Entry> entries, Value key) {
  const bool text = key.is(Kind::kString);
  if (text) heap.charge(entries.size() / 2 * (1 + key.size / 64) + key.size / 32);
  for (const Entry& entry : entries) {
    if (text ? entry.key.is(Kind::kString) && entry.key.text() == key.text() : equal(heap, entry.key, key)) {
      return &entry;
    }
  }
  return nullptr;
}

void set_entry(Heap& heap, std::vector<Entry>& entries, Value key, Value value) {
  if (!is_hashable(heap, key)) raise_error({describe(key), " cannot be a key of a dict"});
  if (const Entry* found = find_entry(heap, entries, key)) {
    entries[found - entries.data()].value = value;
  } else {
    entries.push_back({key, value});
  }
}

Value dict_view(Heap& heap, Value dict, Kind kind) {
  Value* items = heap.slots(dict.size);
  for (size_t i = 0; i < dict.size; ++i) {
    const Entry& entry = dict.entries()[i];
    if (kind == Kind::kItems) {
      items[i] = heap.row(Kind::kTuple, std::array{entry.key, entry.value});
    } else {
      items[i] = kind == Kind::kKeys ? entry.key : entry.value;
    }
  }
  return view_value(kind, items, dict.size);
}

bool is_iterable(Value value) {
  return value.is(Kind::kUndefined) || (value.kind >= Kind::kString && value.kind <= Kind::kGenerator);
}

std::span<const Value> items_of(Heap& heap, Value value) {
  if (value.is_row()) return value.items();
  if (value.is(Kind::kUndefined)) return {};
  if (value.is(Kind::kDict)) return dict_view(heap, value, Kind::kKeys).items();
  if (value.is(Kind::kGenerator)) return std::exchange(value.as<Generator>().rest, {});
  if (!value.is(Kind::kString)) raise_error({"cannot go through the items of ", describe(value)});
  const size_t count = length_of(heap, value);
  Value* characters = heap.slots(count);
  for (size_t i = 0, at = 0; i < count; at += characters[i++].size) {
    characters[i] = string_value(character_at(value.text(), at));
  }
  return {characters, count};
}

size_t length_of(Heap& heap, Value value) {
  if (value.is_row() || value.is(Kind::kDict)) return value.size;
  if (value.is(Kind::kUndefined)) return 0;
  if (value.is(Kind::kLoop)) return value.as<Loop>().length();
  if (!value.is(Kind::kString)) raise_error({describe(value), " has no length"});
  heap.charge_scan(value.size);
  return count_characters(value.text());
}

Value find_item(Heap& heap, Value value, Value key) {
  if (value.is(Kind::kDict)) {
    const Entry* entry = find_entry(heap, value.entries(), key);
    return entry == nullptr ? Value() : entry->value;
  }
  if (!key.is_whole()) return {};
  if (value.is(Kind::kString)) return character_by_index(heap, value, key.integer);
  if (!is_indexed(value)) return {};
  const int64_t index = key.integer < 0 ? key.integer + value.size : key.integer;
  return index >= 0 && index < value.size ? value.items()[index] : Value();
}

Value slice(Heap& heap, Value value, Value start, Value stop, Value step) {
  if (!is_indexed(value) && !value.is(Kind::kString)) raise_error({"cannot slice ", describe(value)});
  const Stride stride = stride_of(length_of(heap, value), start, stop, step);
  if (value.is(Kind::kString)) return slice_string(heap, value, stride);
  if (stride.step == 1) return view_value(value.kind, value.items().data() + stride.first, stride.count);
  Value* items = heap.slots(stride.count);
  for (int64_t i = 0; i < stride.count; ++i) items[i] = value.items()[stride.first + i * stride.step];
  return view_value(value.kind, items, stride.count);
}

}  // namespace keel::jinja
