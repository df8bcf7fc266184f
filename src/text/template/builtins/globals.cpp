// The functions that every template can call.
#include <ctime>

#include "text/template/builtins/builtins.h"

namespace keel::jinja {
namespace {

Value range(const Call& call) {
  const auto [first, second, third] = call.bind({"start", "stop", "step"}, 1);
  if (!call.named.empty()) raise_error({"range takes no named arguments"});
  const __int128_t start = second.given() ? call.integer(first) : 0;
  const __int128_t stop = call.integer(second.given() ? second : first);
  const __int128_t step = call.integer(third, 1);
  if (step == 0) raise_error({"range's step cannot be 0"});
  const __int128_t steps = (stop - start + step + (step > 0 ? -1 : 1)) / step;
  if (steps > kMaxRange)
    raise_error({"a range has more than ", std::to_string(kMaxRange), " items; shorten it"});
  const size_t count = steps > 0 ? static_cast<size_t>(steps) : 0;
  Value* items = call.heap.slots(count);
  for (size_t i = 0; i < count; ++i) items[i] = integer_value(static_cast<int64_t>(start + step * i));
  return view_value(Kind::kRange, items, count);
}

Value dict(const Call& call) {
  if (call.positional.size() > 1) raise_error({call.name, " takes at most one argument without a name"});
  std::vector<Entry> entries;
  for (const Value source : call.positional) {
    if (source.is(Kind::kUndefined)) raise_error({call.name, " cannot be made from ", describe(source)});
    if (source.is(Kind::kDict)) {
      entries.assign(source.entries().begin(), source.entries().end());
      continue;
    }
    for (const Value item : items_of(call.heap, source)) {
      call.heap.charge();
      const std::span<const Value> pair = items_of(call.heap, item);
      if (pair.size() != 2) raise_error({call.name, " needs pairs of a key and a value"});
      set_entry(call.heap, entries, pair[0], pair[1]);
    }
  }
  for (const Entry& entry : call.named) set_entry(call.heap, entries, entry.key, entry.value);
  return call.heap.dict(entries);
}

Value new_namespace(const Call& call) {
  const Value attributes = dict(call);
  const Value space = object_value(Kind::kNamespace, call.heap.make<Namespace>(attributes));
  for (const Entry& entry : attributes.entries()) {
    set_attribute(call.heap, space, call.text(entry.key), entry.value);  // checks the name
  }
  return space;
}

Value raise_exception(const Call& call) {
  raise_error(
      {"the template refuses this input: ", to_string(call.heap, call.bind({"message"}, 1)[0]).text()});
}

Value strftime_now(const Call& call) {
  const std::string_view format = call.text(call.bind({"format"}, 1)[0]);
  call.heap.charge(100 + 8 * format.size());
  const std::time_t now = call.heap.now_seconds;
  std::tm time{};
  if (gmtime_r(&now, &time) == nullptr) raise_error({"the time given for strftime_now is out of range"});
  std::string out;
  for (size_t at = 0; at < format.size();) {
    // A field at a time, since Python has fields of its own, and its time has no zone.
    const bool is_field = format[at] == '%';
    const size_t last = is_field ? format.find_first_not_of("-_^#:EO0123456789", at + 1) : at;
    const std::string field(format.substr(at, last == kNone ? last : last + 1 - at));
    at += field.size();
    if (!is_field || field == "%f") {
      call.heap.append(out, is_field ? "000000" : field);
    } else if (field != "%z" && field != "%:z" && field != "%Z") {
      std::array<char, 256> buffer{};
      const size_t size = std::strftime(buffer.data(), buffer.size(), field.c_str(), &time);
      if (size == 0) raise_error({"strftime_now does not support ", field});
      call.heap.append(out, {buffer.data(), size});
    }
  }
  return call.heap.string(out);
}

// Its `self` is a generator of the empty string that the first call gives, and then the separator.
Value next_separator(const Call& call) {
  std::span<const Value>& rest = call.alone().as<Generator>().rest;
  return std::exchange(rest, rest.last(1)).front();
}

Value joiner(const Call& call) {
  const auto [separator] = call.bind({"sep"});
  const std::array answers = {string_value(""), separator.given() ? separator : string_value(", ")};
  return function_value(call.heap, next_separator, call.name, call.heap.generator(answers));
}

constexpr NamedBuiltin kGlobals[] = {
    {"range", range},
    {"dict", dict},
    {"joiner", joiner},
    {"namespace", new_namespace},
    {"strftime_now", strftime_now},
    {"raise_exception", raise_exception},
};

}  // namespace

Value find_global(Heap& heap, std::string_view name) {
  const Builtin function = find_builtin(kGlobals, name);
  if (function == nullptr && name != "cycler" && name != "lipsum") return undefined_value(name);
  return function_value(heap, function, name);
}

}  // namespace keel::jinja
