#include "core/text/corpus/encoding.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace keel {
namespace {

using namespace std::string_view_literals;

constexpr size_t kSampleBytes = 4096;
constexpr size_t kLookAheadBytes = 8;  // two characters of UTF-8
constexpr char kUndecodable = '\xFF';

// Windows-1252's bytes 0x80 to 0x9F, with 0 where it has no character. The others are their code points.
constexpr std::array<char16_t, 32> kWindowsExtras = {
    0x20AC, 0,      0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021, 0x02C6, 0x2030, 0x0160,
    0x2039, 0x0152, 0,      0x017D, 0,      0,      0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
    0x2013, 0x2014, 0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0,      0x017E, 0x0178};

uint8_t byte_at(std::string_view text, size_t at) { return at < text.size() ? text[at] : 0; }

// The length of the character that starts `text`, or 0 if it is not UTF-8.
size_t character_bytes(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(bytes, std::ssize(text), &code), 0);
}

// A lone surrogate is written like any other code point, which no check of UTF-8 accepts.
void append_character(std::string& out, uint32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
  } else if (code > 0x10FFFF) {
    out += kUndecodable;
  } else {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const auto count = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
    out.append(reinterpret_cast<const char*>(bytes.data()), count);
  }
}

size_t find_non_ascii(std::string_view text, size_t at) {
  constexpr size_t kStride = 64;
  for (; at + kStride <= text.size(); at += kStride) {
    uint8_t all = 0;
    for (size_t i = 0; i < kStride; ++i) all |= static_cast<uint8_t>(text[at + i]);
    if (all >= 0x80) break;
  }
  while (at < text.size() && byte_at(text, at) < 0x80) ++at;
  return at;
}

// Whether `text` starts with the UTF-8 of a Latin letter, a punctuation mark, an emoji or two other
// characters. One other character proves little: Windows-1252's "ß“" is valid UTF-8 too.
bool starts_with_sure_utf8(std::string_view text) {
  const uint8_t lead = byte_at(text, 0);
  const size_t length = character_bytes(text);
  if (length < 2) return false;
  return lead <= 0xC5 || lead == 0xE2 || lead >= 0xEF || character_bytes(text.substr(length)) > 1;
}

// A cut Latin letter, punctuation mark or emoji, an overlong NUL, or a surrogate. Ã is rare outside "ÃO".
bool starts_with_damaged_utf8(std::string_view text) {
  return (text.starts_with("\xC3") && !text.starts_with("\xC3O")) || text.starts_with("\xE2\x80") ||
         text.starts_with("\xF0\x9F") || text.starts_with("\xC0\x80") ||
         (text.starts_with("\xED") && (byte_at(text, 1) & 0xE0) == 0xA0 && (byte_at(text, 2) & 0xC0) == 0x80);
}

// Western text has few bytes above ASCII in a row, where Cyrillic, Greek and Asian code pages have long runs.
// The bytes listed here are rare in it, but common in binary data and in Central European code pages.
bool looks_like_windows1252(std::string_view sample) {
  constexpr std::string_view kUnlikely = "\x81\x8D\x8F\x90\x9D\xA5\xB3\xB9\xFE\xFF";
  size_t invalid = 0;
  size_t valid = 0;
  size_t odd = 0;
  size_t run = 0;
  for (size_t at = 0; at < sample.size(); ++at) {
    run = byte_at(sample, at) < 0x80 ? 0 : run + 1;
    if (run == 0) continue;
    const std::string_view rest = sample.substr(at);
    if (starts_with_sure_utf8(rest)) return false;
    if (run > 3 || kUnlikely.find(rest[0]) != std::string_view::npos || starts_with_damaged_utf8(rest)) ++odd;
    const size_t length = character_bytes(rest);
    ++(length == 0 ? invalid : valid);
    at += std::max<size_t>(length, 1) - 1;
  }
  return invalid > valid && odd * 20 < invalid;
}

// In UTF-16 of any alphabet from Latin to Arabic, every other byte is below the tab's.
std::optional<Encoding> guess_utf16(std::string_view sample, bool is_certain) {
  std::array<size_t, 2> small = {};
  for (size_t at = 0; at < sample.size(); ++at) small[at % 2] += byte_at(sample, at) < '\t' ? 1 : 0;
  const auto [fewer, more] = std::minmax(small[0], small[1]);
  if (!is_certain && (more < 2 || more * 4 < sample.size() || fewer * 4 > more)) return std::nullopt;
  return small[0] > small[1] ? Encoding::kUtf16Be : Encoding::kUtf16Le;
}

// Copies the run of ASCII that UTF-16 has from `at`, and returns its end. Decoding is serial, and this is
// most of it.
size_t append_ascii_units(std::string_view bytes, size_t at, bool big_endian, std::string& out) {
  const size_t low = big_endian ? 1 : 0;
  std::array<char, 256> run;
  size_t count = 0;
  for (; count < run.size() && at + 2 <= bytes.size(); at += 2) {
    if (((bytes[at + low] & 0x80) | bytes[at + 1 - low]) != 0) break;
    run[count++] = bytes[at + low];
  }
  if (count > 0) out.append(run.data(), count);
  return at;
}

// Each returns how many bytes it used.
size_t decode_windows1252(std::string_view bytes, bool is_guess, bool is_last, std::string& out) {
  const size_t end = is_last ? bytes.size() : bytes.size() - std::min(bytes.size(), kLookAheadBytes);
  for (size_t at = 0; at < end; ++at) {
    const size_t ascii_end = find_non_ascii(bytes.substr(0, end), at);
    out += bytes.substr(at, ascii_end - at);
    at = ascii_end;
    if (at == end) break;
    const uint8_t byte = byte_at(bytes, at);
    const uint32_t code = byte < 0xA0 ? kWindowsExtras[byte - 0x80] : byte;
    if (code == 0 || (is_guess && starts_with_sure_utf8(bytes.substr(at)))) {
      out += kUndecodable;
    } else {
      append_character(out, code);
    }
  }
  return end;
}

size_t decode_wide(std::string_view bytes, Encoding encoding, bool is_last, std::string& out) {
  const size_t width = encoding == Encoding::kUtf16Le || encoding == Encoding::kUtf16Be ? 2 : 4;
  const bool big_endian = encoding == Encoding::kUtf16Be || encoding == Encoding::kUtf32Be;
  const auto unit_at = [&](size_t at) {
    uint32_t unit = 0;
    for (size_t i = 0; i < width; ++i)
      unit = unit << 8 | byte_at(bytes, at + (big_endian ? i : width - 1 - i));
    return unit;
  };
  size_t at = 0;
  for (; at + width <= bytes.size(); at += width) {
    if (width == 2) at = append_ascii_units(bytes, at, big_endian, out);
    if (at + width > bytes.size()) break;
    uint32_t code = unit_at(at);
    if (width == 2 && (code & 0xFC00) == 0xD800) {
      if (at + 4 > bytes.size()) break;
      if (const uint32_t low = unit_at(at + 2); (low & 0xFC00) == 0xDC00) {
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        at += 2;
      }
    }
    append_character(out, code);
  }
  if (is_last && at < bytes.size()) out += kUndecodable;
  return at;
}

}  // namespace

size_t TextDecoder::choose_by_start(std::string_view start) {
  constexpr std::array kMarks = {
      std::pair(kByteOrderMark, Encoding::kUtf8), std::pair("\xFF\xFE\0\0"sv, Encoding::kUtf32Le),
      std::pair("\0\0\xFE\xFF"sv, Encoding::kUtf32Be), std::pair("\xFF\xFE"sv, Encoding::kUtf16Le),
      std::pair("\xFE\xFF"sv, Encoding::kUtf16Be)};
  for (const auto& [mark, encoding] : kMarks) {
    if (!start.starts_with(mark)) continue;
    encoding_ = encoding;
    marked_ = true;
    return mark.size();
  }
  if (declared_ == "utf-8") {
    encoding_ = Encoding::kUtf8;
  } else if (declared_ == "windows-1252") {
    encoding_ = Encoding::kWindows1252;
  } else {
    encoding_ = guess_utf16(start.substr(0, kSampleBytes), declared_ == "utf-16");
  }
  return 0;
}

// ASCII reads the same in both, so the choice between UTF-8 and Windows-1252 waits for the first other byte.
void TextDecoder::choose_by_content(std::string& text, size_t from, bool is_last) {
  const size_t first = find_non_ascii(text, from);
  if (first == text.size()) return;
  if (!is_last && text.size() - first < kSampleBytes) {
    held_back_ = text.substr(first);
    text.resize(first);
    return;
  }
  std::string_view sample = std::string_view(text).substr(first);
  if (!is_last) {
    // The block's end may have split a character.
    for (int i = 0; i < 3 && byte_at(sample, sample.size() - 1) >= 0x80; ++i) sample.remove_suffix(1);
  }
  encoding_ = looks_like_windows1252(sample) ? Encoding::kWindows1252 : Encoding::kUtf8;
}

void TextDecoder::decode(std::string& text, size_t from, bool is_last) {
  if (!started_) text.erase(from, choose_by_start(std::string_view(text).substr(from)));
  started_ = true;
  text.insert(from, held_back_);
  held_back_.clear();
  if (!encoding_) choose_by_content(text, from, is_last);
  if (encoding() == Encoding::kUtf8) return;

  const std::string bytes = text.substr(from);
  text.resize(from);
  const size_t used = encoding() == Encoding::kWindows1252
                          ? decode_windows1252(bytes, declared_ == "auto", is_last, text)
                          : decode_wide(bytes, encoding(), is_last, text);
  held_back_ = bytes.substr(used);
}

std::optional<std::string> TextDecoder::remark() const {
  constexpr std::array kNames = {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE", "Windows-1252"};
  if (encoding() == Encoding::kUtf8) {
    return marked_ ? std::optional<std::string>("dropped the UTF-8 byte-order mark") : std::nullopt;
  }
  const char* reason = "";
  if (marked_) {
    reason = ", as its byte-order mark says";
  } else if (declared_ == "auto") {
    reason = ", which its bytes suggest";
  }
  return fmt::format("decoded from {}{}", kNames[static_cast<size_t>(encoding())], reason);
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = find_non_ascii(text, 0); at < text.size(); at = find_non_ascii(text, at)) {
    const size_t length = character_bytes(text.substr(at));
    if (length == 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongestBytes = 60;
  std::string shown;
  while (!text.empty() && shown.size() < kLongestBytes) {
    const uint8_t byte = byte_at(text, 0);
    const size_t length = character_bytes(text);
    const bool is_control = byte < 0x20 || byte == 0x7F || (byte == 0xC2 && byte_at(text, 1) < 0xA0);
    if (length == 0 || is_control) {
      shown += byte == '\n' ? "\\n" : byte == '\t' ? "\\t" : fmt::format("\\x{:02x}", byte);
      text.remove_prefix(1);
    } else {
      shown += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return text.empty() ? shown : shown + "...";
}

std::string quote(std::string_view text) { return '"' + excerpt(text) + '"'; }

}  // namespace keel
