// The methods of Python's strings.
#include <algorithm>

#include "text/template/builtins/builtins.h"

namespace keel::jinja {
namespace {

Value part_of(const Call& call, std::string_view text) { return string_value(text, call.self.safe); }

// What goes into a safe string is escaped first.
std::string_view inserted(const Call& call, Value value) {
  return call.text(call.self.safe ? escape(call.heap, value) : value);
}

size_t find_last(Heap& heap, std::string_view text, std::string_view part) {
  if (part.size() > text.size()) return kNone;
  for (size_t at = text.size() - part.size() + 1; at-- > 0;) {
    if (!part.empty() && text[at] != part[0]) continue;
    heap.charge_scan(part.size());
    if (text.substr(at).starts_with(part)) return at;
  }
  return kNone;
}

template <bool Start, bool End>
Value strip(const Call& call) {
  const auto [characters] = call.bind({"chars"});
  std::string_view text = call.self.text();
  if (characters.is_absent_or_none()) {
    if (Start) text = strip_start(text);
    if (End) text = strip_end(text);
    call.heap.charge_walk(call.self.size - text.size());
    return part_of(call, text);
  }
  const std::string_view set = call.text(characters);
  const auto stripped = [&](size_t at) {
    call.heap.charge_scan(set.size());
    return find_text(set, character_at(text, at)) != kNone;
  };
  while (Start && !text.empty() && stripped(0)) text.remove_prefix(next_character(text, 0));
  while (End && !text.empty() && stripped(previous_character(text, text.size()))) {
    text = text.substr(0, previous_character(text, text.size()));
  }
  return part_of(call, text);
}

// Where the first, or the last, separator starts and ends. An empty one stands for white space.
std::pair<size_t, size_t> find_separator(Heap& heap, std::string_view text, std::string_view separator,
                                         bool last) {
  if (!separator.empty()) {
    const size_t at = last ? find_last(heap, text, separator) : find_text(text, separator);
    return {at, at + separator.size()};
  }
  for (size_t at = last ? text.size() : 0; last ? at > 0 : at < text.size();) {
    if (last) at = previous_character(text, at);
    if (is_space(code_at(text, at))) return {at, next_character(text, at)};
    if (!last) at = next_character(text, at);
  }
  return {kNone, kNone};
}

template <bool FromEnd>
Value split(const Call& call) {
  const auto [given, limit] = call.bind({"sep", "maxsplit"});
  const bool spaces = given.is_absent_or_none();
  const std::string_view separator = spaces ? "" : call.text(given);
  if (!spaces && separator.empty()) raise_error({call.name, " needs a separator that is not empty"});
  call.heap.charge_scan(size_t{call.self.size} * (spaces ? 16 : FromEnd ? 4 : 1));
  const int64_t most = call.integer(limit, -1);
  std::string_view rest = call.self.text();
  std::vector<Value> parts;
  while (true) {
    if (spaces) rest = FromEnd ? strip_end(rest) : strip_start(rest);
    if (std::ssize(parts) == most) break;
    const auto [begin, end] = find_separator(call.heap, rest, separator, FromEnd);
    if (begin == kNone) break;
    call.heap.push(parts, part_of(call, FromEnd ? rest.substr(end) : rest.substr(0, begin)));
    rest = FromEnd ? rest.substr(0, begin) : rest.substr(end);
  }
  if (!spaces || !rest.empty()) parts.push_back(part_of(call, rest));
  if (FromEnd) std::ranges::reverse(parts);
  return call.heap.row(Kind::kList, parts);
}

template <bool FromEnd>
Value partition(const Call& call) {
  const std::string_view separator = call.text(call.bind({"sep"}, 1)[0]);
  if (separator.empty()) raise_error({call.name, " needs a separator that is not empty"});
  const std::string_view text = call.self.text();
  call.heap.charge_scan(4 * text.size());
  auto [begin, end] = find_separator(call.heap, text, separator, FromEnd);
  if (begin == kNone) begin = end = FromEnd ? 0 : text.size();
  return call.heap.row(Kind::kTuple, std::array{part_of(call, text.substr(0, begin)),
                                                part_of(call, text.substr(begin, end - begin)),
                                                part_of(call, text.substr(end))});
}

Value splitlines(const Call& call) {
  std::vector<Value> lines = split_lines(call.heap, call.self.text(), is_true(call.bind({"keepends"})[0]));
  for (Value& line : lines) line.safe = call.self.safe;
  return call.heap.row(Kind::kList, lines);
}

// The first argument, and the part of the string that the optional `start` and `end` select.
struct Search {
  Value wanted;
  std::optional<std::string_view> text;  // empty where the bounds cross
  int64_t offset = 0;                    // in characters
};

Search search_of(const Call& call) {
  const auto [wanted, start, end] = call.bind({"sub", "start", "end"}, 1);
  if (!start.given() && !end.given()) return {wanted, call.self.text()};
  const std::string_view text = slice(call.heap, call.self, start, end, {}).text();
  const int64_t length = length_of(call.heap, call.self);
  const auto place = [&](Value bound, int64_t otherwise) {
    if (!bound.is_whole()) return otherwise;
    return bound.integer < 0 ? std::max<int64_t>(0, bound.integer + length) : bound.integer;
  };
  if (place(start, 0) > std::min(length, place(end, length))) return {wanted};
  return {wanted, text, place(start, 0)};
}

template <bool AtEnd>
Value has_affix(const Call& call) {
  const Search search = search_of(call);
  const auto matches = [&](Value value) {
    const std::string_view affix = call.text(value);
    call.heap.charge_scan(affix.size());
    return search.text && (AtEnd ? search.text->ends_with(affix) : search.text->starts_with(affix));
  };
  return bool_value(search.wanted.is(Kind::kTuple) ? std::ranges::any_of(search.wanted.items(), matches)
                                                   : matches(search.wanted));
}

template <bool AtEnd>
Value remove_affix(const Call& call) {
  const std::string_view affix = call.text(call.bind({"affix"}, 1)[0]);
  const std::string_view text = call.self.text();
  if (!is_true(has_affix<AtEnd>(call))) return call.self;
  return part_of(call, text.substr(AtEnd ? 0 : affix.size(), text.size() - affix.size()));
}

template <bool Last, bool Required>
Value find(const Call& call) {
  const auto [wanted, text, offset] = search_of(call);
  const std::string_view part = call.text(wanted);
  call.heap.charge_scan(size_t{call.self.size} * (Last ? 4 : 1));
  const size_t at = !text ? kNone : Last ? find_last(call.heap, *text, part) : find_text(*text, part);
  if (at != kNone) return integer_value(offset + count_characters(text->substr(0, at)));
  if (Required) raise_error({call.name, " does not find \"", part, "\" in the string"});
  return integer_value(-1);
}

Value count_method(const Call& call) {
  const auto [wanted, text, offset] = search_of(call);
  const std::string_view part = call.text(wanted);
  call.heap.charge_scan(call.self.size);
  if (!text) return integer_value(0);
  if (part.empty()) return integer_value(count_characters(*text) + 1);
  int64_t found = 0;
  for (size_t at = find_text(*text, part); at != kNone; at = find_text(*text, part, at + part.size())) {
    call.heap.charge();
    ++found;
  }
  return integer_value(found);
}

Value replace_method(const Call& call) {
  const auto [old_value, new_value, limit] = call.bind({"old", "new", "count"}, 2);
  const std::string_view text = call.self.text();
  const std::string_view old_text = call.text(old_value);
  const std::string_view new_text = inserted(call, new_value);
  const int64_t most = call.integer(limit, -1);
  call.heap.charge_scan(text.size());
  std::string out;
  size_t copied = 0;
  int64_t done = 0;
  for (size_t at = find_text(text, old_text); at != kNone && done != most; ++done) {
    call.heap.append(out, text.substr(copied, at - copied));
    call.heap.append(out, new_text);
    copied = at + old_text.size();
    at = find_text(text, old_text, old_text.empty() ? next_character(text, at) : copied);
  }
  if (done == 0) return call.self;
  call.heap.append(out, text.substr(copied));
  return call.heap.string(out, call.self.safe);
}

Value join_method(const Call& call) {
  const std::span<const Value> items = items_of(call.heap, call.bind({"iterable"}, 1)[0]);
  std::string out;
  for (const Value& item : items) {
    if (&item != items.data()) call.heap.append(out, call.self.text());
    call.heap.append(out, inserted(call, item));
  }
  return call.heap.string(out, call.self.safe);
}

// `Align` is one of <, > and ^, or 0 for zeros after any sign.
template <char Align>
Value pad(const Call& call) {
  const auto [width_value, fill_value] = call.bind({"width", "fillchar"}, 1);
  const std::string_view fill = call.text(fill_value, Align == '0' ? "0" : " ");
  if (count_characters(fill) != 1) raise_error({call.name, " fills with exactly one character"});
  const int64_t width = call.integer(width_value);
  const int64_t length = length_of(call.heap, call.self);
  if (width <= length) return call.self;
  const int64_t padding = width - length;
  const int64_t before = Align == '<' ? 0 : Align == '^' ? padding / 2 + (padding & width & 1) : padding;
  const std::string_view text = call.self.text();
  std::string out(text.substr(0, Align == '0' && (text.starts_with('-') || text.starts_with('+')) ? 1 : 0));
  const size_t sign_bytes = out.size();
  call.heap.append_repeated(out, fill, before);
  call.heap.append(out, text.substr(sign_bytes));
  call.heap.append_repeated(out, fill, padding - before);
  return call.heap.string(out, call.self.safe);
}

template <LetterCase Wanted>
Value cased_method(const Call& call) {
  return with_case(call.heap, call.alone(), Wanted);
}

template <bool Upper>
Value one_case(const Call& call) {
  call.heap.charge_walk(call.self.size);
  return bool_value(has_one_case(call.alone().text(), Upper));
}

template <bool (*Test)(char32_t), bool IfEmpty = false>
Value all_are(const Call& call) {
  const std::string_view text = call.alone().text();
  size_t at = 0;
  while (at < text.size() && Test(code_at(text, at))) at = next_character(text, at);
  call.heap.charge_walk(at);
  return bool_value(text.empty() ? IfEmpty : at == text.size());
}

bool is_ascii(char32_t code) { return code < 0x80; }

Value format_method(const Call& call) {
  return format_with_braces(call.heap, call.self, call.positional, call.named);
}

constexpr NamedBuiltin kMethods[] = {
    {"strip", strip<true, true>},
    {"lstrip", strip<true, false>},
    {"rstrip", strip<false, true>},
    {"split", split<false>},
    {"rsplit", split<true>},
    {"startswith", has_affix<false>},
    {"endswith", has_affix<true>},
    {"replace", replace_method},
    {"removeprefix", remove_affix<false>},
    {"removesuffix", remove_affix<true>},
    {"partition", partition<false>},
    {"rpartition", partition<true>},
    {"splitlines", splitlines},
    {"find", find<false, false>},
    {"rfind", find<true, false>},
    {"index", find<false, true>},
    {"rindex", find<true, true>},
    {"count", count_method},
    {"join", join_method},
    {"format", format_method},
    {"ljust", pad<'<'>},
    {"rjust", pad<'>'>},
    {"center", pad<'^'>},
    {"zfill", pad<'0'>},
    {"lower", cased_method<LetterCase::kLower>},
    {"upper", cased_method<LetterCase::kUpper>},
    {"capitalize", cased_method<LetterCase::kCapitalized>},
    {"title", cased_method<LetterCase::kTitle>},
    {"swapcase", cased_method<LetterCase::kSwapped>},
    {"casefold", cased_method<LetterCase::kFolded>},
    {"islower", one_case<false>},
    {"isupper", one_case<true>},
    {"isspace", all_are<is_space>},
    {"isalpha", all_are<is_letter>},
    {"isalnum", all_are<is_alphanumeric>},
    {"isdigit", all_are<is_digit>},
    {"isdecimal", all_are<is_decimal>},
    {"isascii", all_are<is_ascii, true>},
    {"isprintable", all_are<is_printable, true>},
};

}  // namespace

Builtin find_string_method(std::string_view name) { return find_builtin(kMethods, name); }

Value with_case(Heap& heap, Value string, LetterCase wanted) {
  heap.charge(string.size);
  return heap.string(change_case(string.text(), wanted), string.safe);
}

std::vector<Value> split_lines(Heap& heap, std::string_view text, bool keep_ends) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  heap.charge_walk(text.size());
  std::vector<Value> lines;
  size_t start = 0;
  for (size_t at = 0, next = 0; at < text.size(); at = next) {
    next = next_character(text, at);
    if (kLineEnds.find(code_at(text, at)) == kNone) continue;
    if (text.substr(at).starts_with("\r\n")) ++next;
    heap.push(lines, string_value(text.substr(start, (keep_ends ? next : at) - start)));
    start = next;
  }
  if (start < text.size()) lines.push_back(string_value(text.substr(start)));
  return lines;
}

}  // namespace keel::jinja
