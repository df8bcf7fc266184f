#include "text/template/syntax/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/encoding.h"
#include "text/template/template_error.h"
#include "text/template/values/characters.h"

namespace keel::jinja {
namespace {

int digit_value(char digit) {
  const size_t value = std::string_view("0123456789abcdefABCDEF").find(digit);
  return value == kNone ? 99 : static_cast<int>(value < 16 ? value : value - 6);
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    if (const size_t broken = find_invalid_utf8(source_); broken != kNone) {
      at_ = broken;
      refuse({"this is not UTF-8; save the template as UTF-8"});
    }
    while (at_ < source_.size()) {
      size_t tag = source_.find('{', at_);
      while (tag != kNone && !is_at(tag + 1, "{%#")) tag = source_.find('{', tag + 1);
      read_text(tag);
      if (tag == kNone) break;
      if (source_[tag + 1] == '#') {
        read_comment();
      } else if (const size_t closer = closer_of_lone(tag, "raw"); closer != kNone && !is_at(closer, "+")) {
        read_raw(closer);
      } else {
        read_tag(source_[tag + 1] == '%');
      }
    }
    add(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  bool is_at(size_t at, std::string_view choices) const {
    return at < source_.size() && choices.find(source_[at]) != kNone;
  }
  bool looks_at(std::string_view text) const { return source_.substr(at_).starts_with(text); }
  size_t after_spaces(size_t at) const { return source_.size() - strip_start(source_.substr(at)).size(); }

  int line() {
    for (; counted_ < std::min(at_, source_.size()); ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }
  [[noreturn]] void refuse(std::initializer_list<std::string_view> parts) { raise_error(parts, line()); }
  void add(TokenKind kind, std::string_view text, Value number = {}) {
    tokens_.push_back({kind, line(), std::string(text), number});
  }

  // Reads the text before the tag at `tag`, and the tag's opening mark.
  void read_text(size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    if (tag != kNone && is_at(tag + 2, "-")) {
      text = strip_end(text);
    } else if (tag != kNone && !is_at(tag + 2, "+") && source_[tag + 1] != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && strip_start(text.substr(line_start)).empty()) text = text.substr(0, line_start);
    }
    if (!text.empty()) add(TokenKind::kText, text);
    at_ = tag == kNone ? source_.size() : tag + (is_at(tag + 2, "+-") ? 3 : 2);
  }

  // Passes a closing mark, and what it strips, if one is here.
  bool read_closer(std::string_view closer, bool trims_newline) {
    const char control = is_at(at_, closer == "}}" ? "-" : "+-") ? source_[at_] : '\0';
    const size_t start = at_ + (control != 0 ? 1 : 0);
    if (!source_.substr(start).starts_with(closer)) return false;
    at_ = start + closer.size();
    if (control == '-') at_ = after_spaces(at_);
    if (control == 0 && trims_newline && looks_at("\n")) ++at_;
    return true;
  }

  void read_comment() {
    const size_t end = source_.find("#}", at_);
    if (end == kNone) refuse({"this comment is not closed; end it with #}"});
    at_ = end > at_ && is_at(end - 1, "+-") ? end - 1 : end;
    read_closer("#}", true);
  }

  // If the block tag at `tag` holds only `word`, where its closing mark starts.
  size_t closer_of_lone(size_t tag, std::string_view word) const {
    if (source_[tag + 1] != '%') return kNone;
    size_t at = after_spaces(tag + (is_at(tag + 2, "+-") ? 3 : 2));
    if (!source_.substr(at).starts_with(word)) return kNone;
    at = after_spaces(at + word.size());
    return source_.substr(at + (is_at(at, "+-") ? 1 : 0)).starts_with("%}") ? at : kNone;
  }

  void read_raw(size_t closer) {
    at_ = closer;
    read_closer("%}", false);
    size_t tag = source_.find("{%", at_);
    while (tag != kNone && closer_of_lone(tag, "endraw") == kNone) tag = source_.find("{%", tag + 1);
    if (tag == kNone) refuse({"this raw block is not closed; end it with {% endraw %}"});
    read_text(tag);
    at_ = closer_of_lone(tag, "endraw");
    read_closer("%}", true);
  }

  void read_tag(bool block) {
    const std::string_view closer = block ? "%}" : "}}";
    add(TokenKind::kSign, block ? "{%" : "{{");
    const int first_line = line();
    std::string open_brackets;
    while (true) {
      at_ = after_spaces(at_);
      if (at_ == source_.size()) raise_error({"this tag is not closed; end it with ", closer}, first_line);
      const int closer_line = line();
      if (open_brackets.empty() && read_closer(closer, block))
        return tokens_.push_back({TokenKind::kSign, closer_line, std::string(closer)});
      if (digit_value(source_[at_]) < 10) {
        read_number();
      } else if (is_at(at_, "'\"")) {
        read_string();
      } else if (!read_name()) {
        read_sign(open_brackets);
      }
    }
  }

  bool read_name() {
    size_t end = at_;
    while (end < source_.size() && (source_[end] == '_' || is_alphanumeric(code_at(source_, end)))) {
      end = next_character(source_, end);
    }
    if (end == at_) return false;
    add(TokenKind::kName, source_.substr(at_, end - at_));
    at_ = end;
    return true;
  }

  void read_sign(std::string& open_brackets) {
    const bool pair = looks_at("//") || looks_at("**") || (is_at(at_, "=!<>") && is_at(at_ + 1, "="));
    const std::string_view sign = pair ? source_.substr(at_, 2) : character_at(source_, at_);
    if (!pair && !is_at(at_, "+-*/%~[](){}<>=.:|,")) refuse({"\"", sign, "\" has no meaning inside a tag"});
    if (const size_t kind = std::string_view("([{").find(sign); kind != kNone) open_brackets += ")]}"[kind];
    if (is_at(at_, ")]}")) {
      if (open_brackets.empty()) refuse({"\"", sign, "\" closes nothing"});
      if (!open_brackets.ends_with(sign)) {
        refuse({"expected \"", {&open_brackets.back(), 1}, "\" but found \"", sign, "\""});
      }
      open_brackets.pop_back();
    }
    add(TokenKind::kSign, sign);
    at_ += sign.size();
  }

  bool digit_at(size_t at, int base) const { return at < source_.size() && digit_value(source_[at]) < base; }

  void read_digits(std::string& digits, int base) {
    while (digit_at(at_, base) || (looks_at("_") && digit_at(at_ + 1, base))) {
      if (source_[at_] != '_') digits += source_[at_];
      ++at_;
    }
  }

  void read_number() {
    const size_t start = at_;
    int base = 10;
    if (looks_at("0") && is_at(at_ + 1, "xXoObB")) {
      base = is_at(at_ + 1, "xX") ? 16 : is_at(at_ + 1, "oO") ? 8 : 2;
      at_ += 2;
    }
    std::string digits;
    read_digits(digits, base);
    const size_t whole_end = at_;
    // After a dot, as in calls.0.1, a number is an index.
    if (base == 10 && source_[start - 1] != '.') {
      if (looks_at(".") && digit_at(at_ + 1, 10)) {
        digits += source_[at_++];
        read_digits(digits, 10);
      }
      if (is_at(at_, "eE") && digit_at(at_ + (is_at(at_ + 1, "+-") ? 2 : 1), 10)) {
        digits += source_.substr(at_, 2);
        at_ += 2;
        read_digits(digits, 10);
      }
    }
    const std::string_view text = source_.substr(start, at_ - start);
    if (at_ > whole_end)
      return add(TokenKind::kNumber, text, float_value(std::strtod(digits.c_str(), nullptr)));
    int64_t integer = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), integer, base).ec != std::errc() ||
        (base == 10 && integer != 0 && digits[0] == '0')) {
      refuse({text, " is not an integer of at most 64 bits without leading zeros"});
    }
    add(TokenKind::kNumber, text, integer_value(integer));
  }

  void read_string() {
    const int first_line = line();
    const char quote = source_[at_++];
    std::string text;
    while (at_ < source_.size() && source_[at_] != quote) {
      const char byte = source_[at_++];
      if (byte == '\\' && at_ < source_.size()) {
        read_escape(text);
      } else {
        text += byte;
      }
    }
    if (at_++ == source_.size())
      raise_error({"this string is not closed; end it with ", {&quote, 1}}, first_line);
    tokens_.push_back({TokenKind::kString, first_line, std::move(text)});
  }

  void read_escape(std::string& text) {
    const char letter = source_[at_];
    if (const size_t which = std::string_view("\\'\"abfnrtv").find(letter); which != kNone) {
      text += "\\'\"\a\b\f\n\r\t\v"[which];
      ++at_;
    } else if (letter == '\n') {
      ++at_;
    } else if (digit_at(at_, 8)) {
      char32_t code = 0;
      for (int i = 0; i < 3 && digit_at(at_, 8); ++i) code = code * 8 + digit_value(source_[at_++]);
      append_code(text, code);
    } else if (is_at(at_, "xuU")) {
      ++at_;
      char32_t code = 0;
      for (int left = letter == 'x' ? 2 : letter == 'u' ? 4 : 8; left > 0; --left) {
        if (!digit_at(at_, 16)) refuse({"the escape \\", {&letter, 1}, " has too few hexadecimal digits"});
        code = code * 16 + digit_value(source_[at_++]);
      }
      if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
        refuse({"an escape stands for no character; write the character itself"});
      }
      append_code(text, code);
    } else if (letter == 'N' || code_at(source_, at_) > 0x7F) {
      refuse({"the escape \\", character_at(source_, at_), " is not supported; write \\\\ for a backslash"});
    } else {
      text += '\\';
    }
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;  // how far lines have been counted
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (source.ends_with('\n')) source.remove_suffix(1);
  return Lexer(source).run();
}

}  // namespace keel::jinja
