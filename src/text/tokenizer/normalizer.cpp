#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/byte_vector.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

using Kind = NormalizerStep::Kind;

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Appends the normal form of `run`. The marks are sorted here because utf8proc takes quadratic time for that.
void append_normal_form(std::string_view run, Kind form, std::vector<int32_t>& codes, std::string& out) {
  const bool compatible = form == Kind::kNfkc || form == Kind::kNfkd;
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  codes.clear();
  for (size_t at = 0; at < run.size();) {
    const Character next = character_at(run, at);
    std::array<int32_t, 32> parts;  // the longest decomposition has 18
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(next.code), parts.data(), parts.size(),
                                               options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    at += next.bytes;
  }
  for (auto start = codes.begin(); start != codes.end();) {
    const auto end =
        std::find_if(start + 1, codes.end(), [](int32_t code) { return combining_class(code) == 0; });
    if (!std::ranges::is_sorted(start, end, {}, combining_class))
      std::ranges::stable_sort(start, end, {}, combining_class);
    start = end;
  }
  if (form == Kind::kNfc || form == Kind::kNfkc) {
    codes.resize(utf8proc_normalize_utf32(
        codes.data(), std::ssize(codes), static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  }
  for (const int32_t code : codes) append_character(out, code);
}

// The start of the next character beyond ASCII that has one of `classes`. NFC leaves all below U+0300 alone.
size_t find_unsettled(std::string_view text, size_t at, uint8_t classes) {
  const auto lowest_lead = static_cast<signed char>(classes == kNotSurelyNfcClass ? 0xCC : 0xC2);
  const CharacterClasses& table = CharacterClasses::get();
  while (true) {
    at = find_byte(text, at, [=](ByteVector bytes) { return (bytes >= lowest_lead) & bytes; });
    if (at == text.size()) return at;
    while (at < text.size() && static_cast<signed char>(text[at]) < 0) {
      const Character next = character_at(text, at);
      if ((table.of(next.code) & classes) != 0) return at;
      at += next.bytes;
    }
  }
}

// Only characters that the library's older tables know reach utf8proc. For those, Unicode promises that the
// normal forms never change.
bool to_normal_form(std::string_view text, Kind form, std::string& out) {
  const uint8_t unsettled = form == Kind::kNfc ? kNotSurelyNfcClass : kNormalizableClass;
  size_t at = find_unsettled(text, 0, unsettled);
  if (at == text.size()) return false;
  out.clear();
  std::vector<int32_t> codes;
  size_t copied = 0;
  for (; at < text.size(); at = find_unsettled(text, copied, unsettled)) {
    const size_t end = skip_class(text, at, unsettled);
    if (at > copied && has_class_at(text, start_before(text, at), kNormalizableClass))
      at = start_before(text, at);
    out.append(text, copied, at - copied);
    append_normal_form(text.substr(at, end - at), form, codes, out);
    copied = end;
  }
  out.append(text, copied);
  return true;
}

void to_lowercase(std::string_view text, std::string& out) {
  out.clear();
  for (size_t at = 0; at < text.size();) {
    const Character next = character_at(text, at);
    append_character(out, utf8proc_tolower(static_cast<int32_t>(next.code)));
    // The one letter whose lower case is two characters.
    if (next.code == U'\u0130') out += "\u0307";
    at += next.bytes;
  }
}

// The result of a step that treats the start of a text like the rest of it.
std::string_view convert(Kind kind, std::string_view text, std::string& out) {
  if (kind != Kind::kLowercase) return to_normal_form(text, kind, out) ? out : text;
  to_lowercase(text, out);
  return out;
}

Piece replace(const NormalizerStep& step, Piece piece, std::string& out) {
  if (!replace_matches(piece.text, step.pattern, step.content, out)) return piece;
  if (piece.opening_bytes == 0) return {out};
  // What is put for a match stems from the match's last character.
  size_t removed = 0;
  size_t added = 0;
  step.pattern.for_each_match(piece.text, [&](size_t start, size_t end) {
    if (start < piece.opening_bytes) removed += std::min(end, piece.opening_bytes) - start;
    if (end <= piece.opening_bytes) added += step.content.size();
  });
  return {out, piece.opening_bytes - removed + added};
}

Piece apply(const NormalizerStep& step, Piece piece, std::string& out) {
  switch (step.kind) {
    case Kind::kStripLeft:
      return piece.part(skip_class(piece.text, 0, kSpaceClass), piece.text.size());
    case Kind::kStripRight:
      return piece.part(0, skip_spaces_back(piece.text, piece.text.size()));
    case Kind::kPrepend:
      out.assign(step.content).append(piece.text);
      return {out, piece.opening_bytes == 0 ? 0 : piece.opening_bytes + step.content.size()};
    case Kind::kReplace:
      return replace(step, piece, out);
    default:
      size_t opening_bytes = convert(step.kind, piece.text.substr(0, piece.opening_bytes), out).size();
      const std::string_view text = convert(step.kind, piece.text, out);
      while (opening_bytes < text.size() && is_continuation(text[opening_bytes])) ++opening_bytes;
      return {text, std::min(opening_bytes, text.size())};
  }
}

}  // namespace

Piece normalize(std::span<const NormalizerStep> steps, Piece piece, std::array<std::string, 2>& buffers) {
  // NFKD alone can make a text eleven times as long.
  const size_t limit_bytes = 64 * piece.text.size() + 4096;
  size_t spare = 0;
  for (const NormalizerStep& step : steps) {
    if (piece.text.empty()) break;
    piece = apply(step, piece, buffers[spare]);
    if (piece.text.data() == buffers[spare].data()) spare ^= 1;
    if (piece.text.size() > limit_bytes) {
      refuse(
          "the normalizer of tokenizer.json makes a text more than 64 times as long; check its Replace "
          "steps");
    }
  }
  return piece;
}

}  // namespace keel::bpe
