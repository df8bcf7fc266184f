#include "text/tokenizer/regex_dialect.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

constexpr size_t kMaxPatternBytes = 64 << 10;
constexpr int kMaxClassDepth = 16;
// PCRE2's own \s has U+180E too, and its \w lacks some marks and symbols.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside brackets, Oniguruma's \w also has the numbers of Latin-1.
constexpr std::string_view kLatinNumbers = R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})";

// One character or a set of them, as it would stand between brackets.
struct Members {
  std::string text;
  bool negated = false;

  std::string bracketed() const { return fmt::format("[{}{}]", negated ? "^" : "", text); }
};

class Translator {
 public:
  explicit Translator(std::string_view source) : source_(source) {}

  std::string run() {
    while (at_ < source_.size()) translate_next();
    return out_;
  }

 private:
  [[noreturn]] void unsupported(size_t start) const {
    size_t end = std::min(std::max(at_, start + 1), source_.size());
    while (end < source_.size() && is_continuation(source_[end])) ++end;
    refuse("{:?} in the pattern {:?} is not supported; rewrite the pattern without it",
           source_.substr(start, end - start), source_);
  }

  bool take(std::string_view expected) {
    if (!source_.substr(at_).starts_with(expected)) return false;
    at_ += expected.size();
    return true;
  }

  std::string_view take_while(std::string_view allowed, size_t most = std::string_view::npos) {
    const size_t end = std::min(source_.find_first_not_of(allowed, at_), source_.size());
    const std::string_view taken = source_.substr(at_, std::min(end - at_, most));
    at_ += taken.size();
    return taken;
  }

  void translate_next() {
    const size_t start = at_;
    const std::string word = Members{fmt::format("{}{}", kWordCharacters, kLatinNumbers)}.bracketed();
    if (take("[")) {
      out_ += character_class(0);
    } else if (take("(?")) {
      group_opening(start);
    } else if (take("{")) {
      interval(start);
    } else if (take("\\b")) {
      out_ += fmt::format("(?:(?<={0})(?!{0})|(?<!{0})(?={0}))", word);
    } else if (take("\\B")) {
      out_ += fmt::format("(?:(?<={0})(?={0})|(?<!{0})(?!{0}))", word);
    } else if (take("(*")) {
      unsupported(start);
    } else if (take("\\A") || take("\\z") || take("\\Z") || !take_while("()|.^$*+?", 1).empty()) {
      out_ += source_.substr(start, at_ - start);
    } else {
      check_case_folding();
      out_ += member(false).bracketed();
    }
  }

  // Oniguruma lets "ss" match "ß" when case is ignored, and likewise the ligatures; PCRE2 does not.
  void check_case_folding() {
    if (!ignores_case_) return;
    std::string pair(source_.substr(at_, 2));
    for (char& c : pair) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (pair == "ss" || pair == "st" || pair == "ff" || pair == "fi" || pair == "fl" || pair == "ß") {
      at_ += 2;
      unsupported(at_ - 2);
    }
  }

  void group_opening(size_t start) {
    if (take("i:") || (start == 0 && take("i)"))) {
      ignores_case_ = true;
    } else if (!take(":") && !take("=") && !take("!") && !take(">") && !take("<=") && !take("<!")) {
      ++at_;
      unsupported(start);
    }
    out_ += source_.substr(start, at_ - start);
  }

  void interval(size_t start) {
    constexpr std::string_view kDigits = "0123456789";
    const std::string_view least = take_while(kDigits);
    const bool range = take(",");
    const std::string_view most = take_while(kDigits);
    if ((least.empty() && most.empty()) || !take("}")) {
      at_ = start + 1;
      out_ += "\\{";
      return;
    }
    // For Oniguruma these repeat the repetition; for PCRE2 they change its greed.
    if (take("+") || (!range && take("?"))) unsupported(start);
    out_ += fmt::format("{{{}{}{}}}", least.empty() ? "0" : least, range ? "," : "", most);
  }

  // After the opening bracket. What brackets cannot hold in PCRE2 becomes alternatives and look-aheads.
  std::string character_class(int depth) {  // NOLINT(misc-no-recursion): bounded by kMaxClassDepth
    const size_t start = at_ - 1;
    if (depth > kMaxClassDepth || (depth > 0 && take(":"))) unsupported(start);
    const bool negated = take("^");
    std::string conditions;
    std::string plain = take("]") ? "\\]" : "";
    std::vector<std::string> alternatives;
    const auto close_operand = [&] {
      if (!plain.empty()) alternatives.push_back(Members{std::exchange(plain, "")}.bracketed());
      if (alternatives.empty()) unsupported(start);
      std::string any = "(?>";
      for (const std::string& alternative : std::exchange(alternatives, {})) any += alternative + "|";
      any.back() = ')';
      return any;
    };
    while (!take("]")) {
      if (at_ == source_.size()) unsupported(start);
      if (take("[")) {
        alternatives.push_back(character_class(depth + 1));
      } else if (take("&&")) {
        conditions += "(?=" + close_operand() + ")";
      } else if (const Members members = member_or_range(); members.negated) {
        alternatives.push_back(members.bracketed());
      } else {
        plain += members.text;
      }
    }
    if (conditions.empty() && alternatives.empty()) return Members{plain, negated}.bracketed();
    const std::string set = conditions + close_operand();
    return negated ? "(?:(?!" + set + ")(?s:.))" : "(?:" + set + ")";
  }

  Members member_or_range() {
    const size_t start = at_;
    Members first = member(true);
    if (at_ + 1 >= source_.size() || source_[at_ + 1] == ']' || !take("-")) return first;
    if (source_[at_] == '[') unsupported(start);
    const Members last = member(true);
    if (!first.text.starts_with("\\x") || !last.text.starts_with("\\x")) unsupported(start);
    return {first.text + "-" + last.text};
  }

  static Members single(char32_t code) { return {fmt::format("\\x{{{:X}}}", static_cast<uint32_t>(code))}; }

  Members member(bool in_brackets) {
    const size_t start = at_;
    const bool escaped = take("\\");
    if (at_ == source_.size()) unsupported(start);
    const Character next = character_at(source_, at_);
    at_ += next.bytes;
    if (!escaped || next.code >= 0x80 || std::isalnum(static_cast<int>(next.code)) == 0)
      return single(next.code);
    constexpr std::string_view kControlLetters = "tnvfr";
    const auto letter = static_cast<char>(next.code);
    if (const size_t index = kControlLetters.find(letter); index != std::string_view::npos)
      return single('\t' + index);
    const bool negated = std::isupper(letter) != 0;
    switch (std::tolower(letter)) {
      case 's':
        return {std::string(kSpaces), negated};
      case 'w':
        return {fmt::format("{}{}", kWordCharacters, in_brackets ? "" : kLatinNumbers), negated};
      case 'd':
        return {negated ? "\\P{Nd}" : "\\p{Nd}"};
      case 'h':
        return {"0-9A-Fa-f", negated};
      case 'p':
        return property(start, negated);
      default:
        if (letter != 'x' && letter != 'u') unsupported(start);
        return code_point(start, letter == 'u');
    }
  }

  Members code_point(size_t start, bool four_digits) {
    const bool braced = !four_digits && take("{");
    const size_t length = four_digits ? 4 : 2;
    const std::string digits(take_while("0123456789ABCDEFabcdef", braced ? 8 : length));
    if (braced ? digits.empty() || !take("}") : digits.size() != length) unsupported(start);
    const auto code = static_cast<char32_t>(std::stoul(digits, nullptr, 16));
    // To Oniguruma \x80 is a byte, not a character.
    if (!braced && !four_digits && code >= 0x80) unsupported(start);
    return single(code);
  }

  Members property(size_t start, bool negated) {
    if (!take("{")) unsupported(start);
    negated ^= take("^");
    const std::string_view name = take_while("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_");
    if (name.empty() || !take("}")) unsupported(start);
    // A longer name must be a script's, which PCRE2 would otherwise widen to the characters used with it.
    const bool is_category = name.size() <= 2 && name != "Yi";
    return {fmt::format("\\{}{{{}{}}}", negated ? 'P' : 'p', is_category ? "" : "sc=", name)};
  }

  std::string_view source_;
  size_t at_ = 0;
  bool ignores_case_ = false;
  std::string out_;
};

}  // namespace

std::string translate_regex(std::string_view source) {
  if (source.size() > kMaxPatternBytes) {
    refuse("a pattern has {} bytes, and may have at most {}; shorten it", source.size(), kMaxPatternBytes);
  }
  return Translator(source).run();
}

}  // namespace keel::bpe
