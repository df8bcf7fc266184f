// Jinja's filters of text and numbers, and transformers' tojson.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/template/builtins/builtins.h"

namespace keel::jinja {
namespace {

Value self_text(const Call& call) { return to_string(call.heap, call.self); }
Value plain_text(const Call& call, Value value) { return string_value(to_string(call.heap, value).text()); }

Value fall_back(const Call& call) {
  const auto [otherwise, if_false] = call.bind({"default_value", "boolean"});
  if (!call.self.is(Kind::kUndefined) && (!is_true(if_false) || is_true(call.self))) return call.self;
  return otherwise.given() ? otherwise : string_value("");
}

Value tojson(const Call& call) {
  const auto [ascii, indent, separators, sort_keys] =
      call.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ascii = is_true(ascii), .sort_keys = is_true(sort_keys)};
  // Python does not look at the indent when it writes a lone string.
  if (!indent.is_absent_or_none() && !call.self.is(Kind::kString)) {
    style.indent = call.text(
        indent.is_whole() ? calculate(call.heap, Operator::kMultiply, string_value(" "), indent) : indent);
    style.comma = ",";
  }
  if (!separators.is_absent_or_none()) {
    const std::span<const Value> pair = items_of(call.heap, separators);
    if (pair.size() != 2) raise_error({"tojson needs two separators, such as (\",\", \":\")"});
    style.comma = call.text(pair[0]);
    style.colon = call.text(pair[1]);
  }
  return to_json(call.heap, call.self, style);
}

Value indent(const Call& call) {
  const auto [width, first, blank] = call.bind({"width", "first", "blank"});
  Heap& heap = call.heap;
  std::string margin(width.is(Kind::kString) ? width.text() : "");
  if (!width.is(Kind::kString)) heap.append_repeated(margin, " ", call.integer(width, 4));
  const std::string text = std::string(call.text(call.self)) + '\n';
  const std::vector<Value> lines = split_lines(heap, text, false);
  std::string out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out += '\n';
    if (i == 0 ? is_true(first) : is_true(blank) || lines[i].size > 0) heap.append(out, margin);
    heap.append(out, lines[i].text());
  }
  return heap.string(out, call.self.safe);
}

// Unlike the method, it starts words only after white space, hyphens and opening brackets.
Value title(const Call& call) {
  const std::string_view text = to_string(call.heap, call.alone()).text();
  call.heap.charge(2 * text.size());
  const auto parts_words = [&](size_t at) {
    return is_space(code_at(text, at)) || std::string_view("-({[<").find(text[at]) != kNone;
  };
  std::string out;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const size_t second = next_character(text, at);
    end = second;
    while (!parts_words(at) && end < text.size() && !parts_words(end)) end = next_character(text, end);
    out += change_case(text.substr(at, second - at), LetterCase::kUpper);
    out += change_case(text.substr(second, end - second), LetterCase::kLower);
  }
  return call.heap.string(out);
}

template <LetterCase Wanted>
Value cased(const Call& call) {
  return with_case(call.heap, to_string(call.heap, call.alone()), Wanted);
}

Value replace(const Call& call) {
  const auto [old_text, new_text, count] = call.bind({"old", "new", "count"}, 2);
  return call_string_method(
      call, "replace", plain_text(call, call.self),
      {plain_text(call, old_text), plain_text(call, new_text), count.is_absent_or_none() ? Value() : count});
}

Value truncate(const Call& call) {
  const auto [length_value, cut_words, end_value, leeway_value] =
      call.bind({"length", "killwords", "end", "leeway"});
  const int64_t length = call.integer(length_value, 255);
  const int64_t leeway = leeway_value.is_absent_or_none() ? 5 : call.integer(leeway_value);
  const Value end = string_value(call.text(end_value, "..."));
  const int64_t end_length = length_of(call.heap, end);
  if (length < end_length || leeway < 0)
    raise_error({"truncate needs room for its ending, and no negative leeway"});
  if (static_cast<int64_t>(length_of(call.heap, call.self)) - leeway <= length) return call.self;
  std::string_view kept = call.text(slice(call.heap, call.self, {}, integer_value(length - end_length), {}));
  if (!is_true(cut_words)) kept = kept.substr(0, kept.rfind(' '));
  return calculate(call.heap, Operator::kAdd, string_value(kept, call.self.safe), end);
}

Value wordcount(const Call& call) {
  const std::string_view text = to_string(call.heap, call.alone()).text();
  call.heap.charge_walk(text.size());
  int64_t words = 0;
  bool in_word = false;
  for (size_t at = 0; at < text.size(); at = next_character(text, at)) {
    const bool before = std::exchange(in_word, text[at] == '_' || is_alphanumeric(code_at(text, at)));
    if (in_word && !before) ++words;
  }
  return integer_value(words);
}

Value format(const Call& call) {
  if (!call.positional.empty() && !call.named.empty()) {
    raise_error({"format takes its values by position or by name, not both"});
  }
  return format_with_percent(
      call.heap, self_text(call),
      call.named.empty() ? call.heap.row(Kind::kTuple, call.positional) : call.heap.dict(call.named));
}

// A number's text as from_chars reads it: in lower case, without white space, a plus or grouping.
std::string bare_number(const Call& call) {
  call.heap.charge(call.self.size);
  const std::string text = change_case(strip_end(strip_start(call.self.text())), LetterCase::kLower);
  const auto digit_at = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  std::string bare;
  for (size_t at = 0; at < text.size(); at = next_character(text, at)) {
    if (code_at(text, at) > 0x7F && is_decimal(code_at(text, at))) {
      raise_error({call.name, " does not support digits other than 0 to 9"});
    }
    const bool plus = at == 0 && text[0] == '+' && !text.starts_with("+-");
    if (!plus && !(text[at] == '_' && at > 0 && digit_at(at - 1) && digit_at(at + 1))) bare += text[at];
  }
  return bare;
}

std::optional<double> float_of(const Call& call) {
  if (call.self.is_number()) return call.self.number();
  if (call.self.is(Kind::kUndefined)) raise_error({call.name, " cannot convert ", describe(call.self)});
  if (!call.self.is(Kind::kString)) return std::nullopt;
  const std::string text = bare_number(call);
  double real = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), real);
  if (text.empty() || end != text.data() + text.size() || text.ends_with(')')) return std::nullopt;
  return error == std::errc() ? real : std::strtod(text.c_str(), nullptr);
}

Value to_float(const Call& call) {
  const auto [otherwise] = call.bind({"default"});
  if (const std::optional<double> real = float_of(call)) return float_value(*real);
  return otherwise.given() ? otherwise : float_value(0);
}

Value to_integer(const Call& call) {
  const auto [otherwise, base_value] = call.bind({"default", "base"});
  if (call.self.is_whole()) return integer_value(call.self.integer);
  if (call.self.is(Kind::kString)) {
    const int64_t base = call.integer(base_value, 10);
    if (base < 2 || base > 36) raise_error({"int supports the bases from 2 to 36"});
    std::string text = bare_number(call);
    const size_t start = text.starts_with('-') ? 1 : 0;
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    if (std::string_view(text).substr(start).starts_with(prefix)) text.erase(start, prefix.size());
    int64_t integer = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), integer, base);
    if (!text.empty() && end == text.data() + text.size()) {
      return integer_value(error == std::errc() ? integer : truncate_to_integer(HUGE_VAL));
    }
  }
  const std::optional<double> real = float_of(call);
  if (real && std::isfinite(*real)) return integer_value(truncate_to_integer(*real));
  return otherwise.given() ? otherwise : integer_value(0);
}

Value number_of(const Call& call) {
  if (!call.self.is_number()) raise_error({call.name, " needs a number, not ", describe(call.self)});
  return call.self.is_whole() ? integer_value(call.self.integer) : call.self;
}

Value absolute(const Call& call) {
  call.alone();
  const Value number = number_of(call);
  if (number.is(Kind::kFloat)) return float_value(std::abs(number.real));
  return calculate(call.heap, Operator::kMultiply, number, integer_value(number.integer < 0 ? -1 : 1));
}

Value round(const Call& call) {
  const auto [precision_value, method_value] = call.bind({"precision", "method"});
  const int64_t precision = call.integer(precision_value);
  const std::string_view method = call.text(method_value, "common");
  const Value number = number_of(call);
  if (precision < 0 || precision > 18) raise_error({"round supports precisions from 0 to 18"});
  if (method == "common") {
    if (number.is_whole() || !std::isfinite(number.real)) return number;
    // Going through decimal digits rounds the exact value, as Python does.
    return float_value(std::strtod(fmt::format("{:.{}f}", number.real, precision).c_str(), nullptr));
  }
  if (method != "ceil" && method != "floor") raise_error({"round's method is common, ceil or floor"});
  const double scale = std::pow(10.0, precision);
  const double scaled = number.number() * scale;
  return float_value((method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale + 0.0);
}

Value attribute(const Call& call) {
  const std::string_view name = call.text(call.bind({"name"}, 1)[0]);
  const Value found = find_attribute(call.heap, call.self, name);
  return found.given() ? found : undefined_value(name);
}

Value trim(const Call& call) {
  return call_string_method(call, "strip", self_text(call), {call.bind({"chars"})[0]});
}

Value center(const Call& call) {
  const int64_t width = call.integer(call.bind({"width"})[0], 80);
  return call_string_method(call, "center", self_text(call), {integer_value(width)});
}

Value string(const Call& call) { return to_string(call.heap, call.alone()); }
Value safe(const Call& call) { return string_value(string(call).text(), true); }
Value escaped(const Call& call) { return escape(call.heap, call.alone()); }
Value force_escaped(const Call& call) { return escape(call.heap, plain_text(call, call.alone())); }

constexpr NamedBuiltin kFilters[] = {
    {"trim", trim},
    {"tojson", tojson},
    {"string", string},
    {"default", fall_back},
    {"d", fall_back},
    {"indent", indent},
    {"replace", replace},
    {"lower", cased<LetterCase::kLower>},
    {"upper", cased<LetterCase::kUpper>},
    {"capitalize", cased<LetterCase::kCapitalized>},
    {"title", title},
    {"center", center},
    {"truncate", truncate},
    {"wordcount", wordcount},
    {"format", format},
    {"safe", safe},
    {"escape", escaped},
    {"e", escaped},
    {"forceescape", force_escaped},
    {"int", to_integer},
    {"float", to_float},
    {"abs", absolute},
    {"round", round},
    {"attr", attribute},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace keel::jinja
