// Python's two ways to fill values into a string: % and str.format.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/template/values/characters.h"
#include "text/template/values/operations.h"

namespace keel::jinja {
namespace {

struct Field {
  std::string_view fill = " ";
  char align = 0;  // one of <>^, or = for padding after the sign
  char sign = 0;
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

// Takes the first character if it is one of `choices`.
char take(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest[0]) == kNone) return 0;
  const char taken = rest[0];
  rest.remove_prefix(1);
  return taken;
}

int64_t take_number(std::string_view& rest) {
  int64_t number = 0;
  while (const char digit = take(rest, "0123456789")) {
    number = number * 10 + (digit - '0');
    Heap::check_text_size(number);
  }
  return number;
}

bool is_one_of(char type, std::string_view choices) { return choices.find(type) != kNone; }

void append_padded(Heap& heap, std::string& out, std::string_view sign, std::string_view body,
                   const Field& field, char usual_align) {
  const char align = field.align != 0 ? field.align : usual_align;
  const int64_t padding =
      std::max<int64_t>(0, field.width - std::ssize(sign) - static_cast<int64_t>(count_characters(body)));
  const int64_t before = align == '>' ? padding : align == '^' ? padding / 2 : 0;
  const int64_t within = align == '=' ? padding : 0;
  heap.append_repeated(out, field.fill, before);
  heap.append(out, sign);
  heap.append_repeated(out, field.fill, within);
  heap.append(out, body);
  heap.append_repeated(out, field.fill, padding - before - within);
}

void append_text(Heap& heap, std::string& out, std::string_view text, const Field& field, char usual_align) {
  if (field.precision >= 0) text = text.substr(0, skip_characters(text, 0, field.precision));
  append_padded(heap, out, "", text, field, usual_align);
}

// For the types d, x, X, o and b, and e, f and g in either case.
void append_number(Heap& heap, std::string& out, Value value, const Field& field) {
  const bool whole = is_one_of(field.type, "dxXob");
  if (whole ? !value.is_whole() : !value.is_number()) {
    raise_error({"the format ", {&field.type, 1}, " does not take ", describe(value)});
  }
  const int64_t precision = field.precision < 0 ? 6 : field.precision;
  heap.charge(100 + precision);
  std::string digits(400 + precision, '\0');
  char* const limit = digits.data() + digits.size();
  const char type = static_cast<char>(field.type | 0x20);
  std::to_chars_result written{};
  if (whole) {
    const int base = type == 'd' ? 10 : type == 'x' ? 16 : type == 'o' ? 8 : 2;
    written = std::to_chars(digits.data(), limit, value.integer, base);
  } else {
    using enum std::chars_format;
    const double real = std::isnan(value.number()) ? std::abs(value.number()) : value.number();
    written = std::to_chars(digits.data(), limit, real,
                            type == 'f'   ? fixed
                            : type == 'e' ? scientific
                                          : general,
                            precision);
  }
  digits.resize(written.ptr - digits.data());
  const bool negative = digits[0] == '-';
  if (negative) digits.erase(0, 1);
  if (whole && field.precision > std::ssize(digits)) digits.insert(0, field.precision - digits.size(), '0');
  if (type != field.type) digits = change_case(digits, LetterCase::kUpper);
  const std::string_view sign = negative ? "-" : field.sign == '+' ? "+" : field.sign == ' ' ? " " : "";
  append_padded(heap, out, sign, digits, field, '>');
}

// Reads what follows a % and any key, and writes the value.
void append_percent_field(Heap& heap, std::string& out, std::string_view& rest, Value value) {
  Field field;
  bool zeros = false;
  while (const char flag = take(rest, "-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '0') zeros = true;
    if (flag == '+' || (flag == ' ' && field.sign == 0)) field.sign = flag;
  }
  field.width = take_number(rest);
  if (take(rest, ".") != 0) field.precision = take_number(rest);
  field.type = take(rest, "srdixXoeEfFgG");
  if (field.type == 0)
    raise_error({"the format %", rest.substr(0, skip_characters(rest, 0, 1)), " is not supported"});
  if (field.type == 's') return append_text(heap, out, to_string(heap, value).text(), field, '>');
  if (field.type == 'r') return append_text(heap, out, repr(heap, value), field, '>');
  if (field.type == 'i') field.type = 'd';
  if (field.type == 'd' && value.is(Kind::kFloat)) value = integer_value(truncate_to_integer(value.real));
  if (zeros && field.align == 0) {
    field.fill = "0";
    field.align = '=';
  }
  append_number(heap, out, value, field);
}

// `specification` is what follows the colon.
void append_brace_field(Heap& heap, std::string& out, std::string_view specification, Value value) {
  if (specification.empty()) return append_str(heap, out, value);
  std::string_view rest = specification;
  Field field;
  const size_t second = next_character(rest, 0);
  const bool has_fill = second < rest.size() && is_one_of(rest[second], "<>^=");
  if (has_fill) {
    field.fill = rest.substr(0, second);
    rest.remove_prefix(second);
  }
  field.align = take(rest, "<>^=");
  field.sign = take(rest, "+- ");
  if (!has_fill && take(rest, "0") != 0) {
    field.fill = "0";
    if (field.align == 0 && value.is_number()) field.align = '=';
  }
  field.width = take_number(rest);
  if (take(rest, ".") != 0) field.precision = take_number(rest);
  field.type = take(rest, "sdxXobeEfFgG");
  if (field.type == 0) field.type = value.is_whole() ? 'd' : 's';
  const bool fits = field.type == 's' ? value.is(Kind::kString) && field.sign == 0 && field.align != '='
                                      : field.precision < 0 || !is_one_of(field.type, "dxXob");
  if (!rest.empty() || !fits) {
    raise_error({"the format {:", specification, "} is not supported for ", describe(value)});
  }
  if (field.type == 's') return append_text(heap, out, value.text(), field, '<');
  append_number(heap, out, value, field);
}

std::string_view start_formatting(Heap& heap, Value format) {
  if (format.safe) raise_error({"formatting a string that is marked safe is not supported"});
  heap.charge_walk(format.size);
  return format.text();
}

// Copies the text before the next of `marks`, and takes that mark. 0 at the end.
char copy_to_mark(Heap& heap, std::string& out, std::string_view& rest, std::string_view marks) {
  const size_t end = std::min(rest.find_first_of(marks), rest.size());
  heap.append(out, rest.substr(0, end));
  rest.remove_prefix(end);
  return take(rest, marks);
}

std::string_view take_until(std::string_view& rest, char closer) {
  const size_t end = rest.find(closer);
  if (end == kNone) raise_error({"a field of the format has no closing ", {&closer, 1}});
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(end + 1);
  return taken;
}

}  // namespace

Value format_with_percent(Heap& heap, Value format, Value values) {
  std::string_view rest = start_formatting(heap, format);
  std::span<const Value> unused =
      values.is(Kind::kTuple) ? values.items() : std::span<const Value>(&values, 1);
  std::string out;
  while (copy_to_mark(heap, out, rest, "%") != 0) {
    if (take(rest, "%") != 0) {
      out += '%';
    } else if (take(rest, "(") != 0) {
      const std::string_view key = take_until(rest, ')');
      const Value value = find_item(heap, values, string_value(key));
      if (!value.given()) raise_error({"the format has no value for %(", key, ")"});
      append_percent_field(heap, out, rest, value);
      unused = {};
    } else {
      if (unused.empty()) raise_error({"the format has more fields than values"});
      append_percent_field(heap, out, rest, unused[0]);
      unused = unused.subspan(1);
    }
  }
  // Python lets anything with keys go unused, and counts these as such.
  const bool keyed = values.is(Kind::kDict) || values.is(Kind::kList) || values.is(Kind::kRange) ||
                     values.is(Kind::kUndefined);
  if (!unused.empty() && !keyed) raise_error({"the format has fewer fields than values"});
  return heap.string(out);
}

Value format_with_braces(Heap& heap, Value format, std::span<const Value> positional,
                         std::span<const Entry> named) {
  std::string_view rest = start_formatting(heap, format);
  std::string out;
  size_t automatic = 0;
  bool numbered = false;
  while (const char brace = copy_to_mark(heap, out, rest, "{}")) {
    if (take(rest, {&brace, 1}) != 0) {
      out += brace;
      continue;
    }
    if (brace == '}') raise_error({"the format has a single }; write }} for a brace"});
    const std::string_view whole = take_until(rest, '}');
    const std::string_view name = whole.substr(0, whole.find_first_of("!:"));
    std::string_view field = whole.substr(name.size());
    const char conversion = take(field, "!") != 0 ? take(field, "rs") : 0;
    if (name.find_first_of(".[") != kNone || whole.find('{') != kNone || whole.ends_with('!') ||
        (!field.empty() && take(field, ":") == 0)) {
      raise_error({"the format {", whole, "} is not supported"});
    }
    Value value;
    if (name.find_first_not_of("0123456789") == kNone) {
      std::string_view digits = name;
      const size_t index = name.empty() ? automatic++ : take_number(digits);
      numbered = numbered || !name.empty();
      if (numbered && automatic > 0) raise_error({"the format mixes {} with numbered fields"});
      if (index < positional.size()) value = positional[index];
    } else if (const Entry* entry = find_entry(heap, named, string_value(name))) {
      value = entry->value;
    }
    if (!value.given()) raise_error({"the format has no value for {", whole, "}"});
    if (conversion != 0) value = conversion == 'r' ? heap.string(repr(heap, value)) : to_string(heap, value);
    append_brace_field(heap, out, field, value);
  }
  return heap.string(out);
}

}  // namespace keel::jinja
