// Values as Python's str(), repr() and json.dumps() write them.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "text/template/values/characters.h"
#include "text/template/values/operations.h"

namespace keel::jinja {
namespace {

// fmt chooses the digits and the notation as Python does, but writes a whole number bare.
std::string float_text(double real) {
  const std::string text = std::isnan(real) ? "nan" : fmt::format("{}", real);
  return text.find_first_not_of("-0123456789") == kNone ? text + ".0" : text;
}

void append_python_string(Heap& heap, std::string& out, std::string_view text) {
  heap.charge_walk(text.size());
  const char quote = text.find('\'') != kNone && text.find('"') == kNone ? '"' : '\'';
  out += quote;
  for (size_t at = 0; at < text.size(); at = next_character(text, at)) {
    const uint32_t code = code_at(text, at);
    if (text[at] == quote || code == '\\') {
      out += {'\\', text[at]};
    } else if (const size_t which = std::string_view("\n\r\t").find(text[at]); which != kNone) {
      out += {'\\', "nrt"[which]};
    } else if (is_printable(code)) {
      out += character_at(text, at);
    } else if (code < 0x100) {
      out += fmt::format("\\x{:02x}", code);
    } else {
      out += code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
    Heap::check_text_size(out.size());
  }
  heap.append(out, {&quote, 1});
}

void append_items(Heap& heap, std::string& out, std::string_view open, Value row, std::string_view close) {
  heap.append(out, open);
  for (size_t i = 0; i < row.size; ++i) {
    if (i > 0) out += ", ";
    append_repr(heap, out, row.items()[i]);
  }
  heap.append(out, close);
}

void append_dict(Heap& heap, std::string& out, Value dict) {
  out += '{';
  for (const Entry& entry : dict.entries()) {
    if (&entry != dict.entries().data()) out += ", ";
    append_repr(heap, out, entry.key);
    out += ": ";
    append_repr(heap, out, entry.value);
  }
  heap.append(out, "}");
}

class JsonWriter {
 public:
  JsonWriter(Heap& heap, const JsonStyle& style) : heap_(heap), style_(style) {}

  void write(Value value, int depth) {
    const Heap::Level level(heap_);
    if (value.is(Kind::kString)) return write_string(value.text());
    if (value.is(Kind::kDict)) return write_dict(value, depth);
    if (!value.is_list_or_tuple()) return write_scalar(value);
    out += '[';
    for (size_t i = 0; i < value.size; ++i) {
      start_line(i > 0, depth + 1);
      write(value.items()[i], depth + 1);
    }
    if (value.size > 0) start_line(false, depth);
    heap_.append(out, "]");
  }

  std::string out;

 private:
  void start_line(bool comma, int depth) {
    if (comma) heap_.append(out, style_.comma);
    if (!style_.indent) return;
    out += '\n';
    heap_.append_repeated(out, *style_.indent, depth);
  }

  void write_scalar(Value value) {
    if (value.is(Kind::kNone)) return heap_.append(out, "null");
    if (value.is(Kind::kBool)) return heap_.append(out, value.integer != 0 ? "true" : "false");
    if (!value.is_number()) raise_error({"cannot write ", describe(value), " as JSON"});
    if (std::isnan(value.number())) return heap_.append(out, "NaN");
    if (std::isinf(value.number())) return heap_.append(out, value.real > 0 ? "Infinity" : "-Infinity");
    append_repr(heap_, out, value);
  }

  void write_string(std::string_view text) {
    heap_.charge_scan(4 * text.size());
    out += '"';
    size_t copied = 0;
    for (size_t at = 0; at < text.size();) {
      const auto byte = static_cast<unsigned char>(text[at]);
      if (byte >= 0x20 && byte != '"' && byte != '\\' && (byte < 0x7F || !style_.ascii)) {
        ++at;
        continue;
      }
      heap_.append(out, text.substr(copied, at - copied));
      const uint32_t code = code_at(text, at);
      if (const size_t which = std::string_view("\"\\\n\r\t\b\f").find(text[at]); which != kNone) {
        out += {'\\', "\"\\nrtbf"[which]};
      } else if (code < 0x10000) {
        out += fmt::format("\\u{:04x}", code);
      } else {
        out += fmt::format("\\u{:x}\\u{:x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
      }
      copied = at = next_character(text, at);
    }
    heap_.append(out, text.substr(copied));
    out += '"';
  }

  void write_dict(Value dict, int depth) {
    std::span<const Entry> entries = dict.entries();
    std::vector<Entry> sorted;
    if (style_.sort_keys) {
      sorted.assign(entries.begin(), entries.end());
      sort_by_key(heap_, sorted);
      entries = sorted;
    }
    out += '{';
    for (const Entry& entry : entries) {
      start_line(&entry != entries.data(), depth + 1);
      if (entry.key.is(Kind::kString)) {
        write_string(entry.key.text());
      } else {
        out += '"';
        write_scalar(entry.key);
        out += '"';
      }
      heap_.append(out, style_.colon);
      write(entry.value, depth + 1);
    }
    if (!entries.empty()) start_line(false, depth);
    heap_.append(out, "}");
  }

  Heap& heap_;
  const JsonStyle& style_;
};

}  // namespace

void append_repr(Heap& heap, std::string& out, Value value) {
  const Heap::Level level(heap);
  switch (value.kind) {
    case Kind::kUndefined:
      return heap.append(out, "Undefined");
    case Kind::kNone:
      return heap.append(out, "None");
    case Kind::kBool:
      return heap.append(out, value.integer != 0 ? "True" : "False");
    case Kind::kInteger:
      return heap.append(out, std::to_string(value.integer));
    case Kind::kFloat:
      return heap.append(out, float_text(value.real));
    case Kind::kString:
      if (value.safe) out += "Markup(";
      append_python_string(heap, out, value.text());
      if (value.safe) out += ')';
      return;
    case Kind::kList:
      return append_items(heap, out, "[", value, "]");
    case Kind::kTuple:
      return append_items(heap, out, "(", value, value.size == 1 ? ",)" : ")");
    case Kind::kKeys:
      return append_items(heap, out, "dict_keys([", value, "])");
    case Kind::kValues:
      return append_items(heap, out, "dict_values([", value, "])");
    case Kind::kItems:
      return append_items(heap, out, "dict_items([", value, "])");
    case Kind::kDict:
      return append_dict(heap, out, value);
    case Kind::kNamespace:
      out += "<Namespace ";
      append_dict(heap, out, value.as<Namespace>().attributes);
      return heap.append(out, ">");
    default:  // for most of these Python prints an address
      raise_error({"printing ", describe(value), " is not supported"});
  }
}

void append_str(Heap& heap, std::string& out, Value value) {
  if (value.is(Kind::kString)) return heap.append(out, value.text());
  if (!value.is(Kind::kUndefined)) append_repr(heap, out, value);
}

std::string repr(Heap& heap, Value value) {
  std::string text;
  append_repr(heap, text, value);
  return text;
}

Value to_string(Heap& heap, Value value) {
  if (value.is(Kind::kString)) return value;
  std::string text;
  append_str(heap, text, value);
  return heap.string(text);
}

Value escape(Heap& heap, Value value) {
  if (value.safe) return value;
  const std::string_view text = to_string(heap, value).text();
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string out;
  for (const char& byte : text) {
    const size_t which = std::string_view("&<>'\"").find(byte);
    heap.append(out, which == kNone ? std::string_view(&byte, 1) : kEntities[which]);
  }
  return heap.string(out, true);
}

Value to_json(Heap& heap, Value value, const JsonStyle& style) {
  JsonWriter writer(heap, style);
  writer.write(value, 0);
  return heap.string(writer.out);
}

}  // namespace keel::jinja
