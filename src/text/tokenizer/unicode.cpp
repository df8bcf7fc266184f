#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>

namespace keel::bpe {
namespace {

constexpr auto kClassRuns = std::to_array<uint32_t>({
#include "text/tokenizer/unicode_classes.inc"
});

// Printable Latin-1 bytes stand for themselves, and the others take the code points from 256 on, in order.
struct ByteAlphabet {
  std::array<char32_t, 256> characters{};
  std::array<int16_t, 512> bytes{};

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = static_cast<int16_t>(byte);
    }
  }
};
constexpr ByteAlphabet kByteAlphabet;

}  // namespace

const CharacterClasses& CharacterClasses::get() {
  static const CharacterClasses classes;
  return classes;
}

CharacterClasses::CharacterClasses() {
  for (size_t run = 0; kClassRuns[run] >> 8 < basic_plane_.size(); ++run) {
    const size_t end = std::min<size_t>(kClassRuns[run + 1] >> 8, basic_plane_.size());
    std::fill(basic_plane_.begin() + (kClassRuns[run] >> 8), basic_plane_.begin() + end,
              static_cast<uint8_t>(kClassRuns[run]));
  }
}

uint8_t CharacterClasses::search(char32_t code) {
  return static_cast<uint8_t>(*(std::ranges::upper_bound(kClassRuns, code << 8 | 0xFF) - 1));
}

size_t skip_class(std::string_view text, size_t at, uint8_t classes, bool member) {
  const CharacterClasses& table = CharacterClasses::get();
  while (at < text.size()) {
    const Character next = character_at(text, at);
    if (((table.of(next.code) & classes) != 0) != member) break;
    at += next.bytes;
  }
  return at;
}

size_t skip_spaces_back(std::string_view text, size_t end, size_t floor) {
  while (end > floor && has_class_at(text, start_before(text, end), kSpaceClass))
    end = start_before(text, end);
  return std::max(end, floor);
}

void append_character(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()),
              utf8proc_encode_char(static_cast<int32_t>(code), bytes.data()));
}

char32_t byte_level_character(uint8_t byte) { return kByteAlphabet.characters[byte]; }

std::optional<uint8_t> byte_level_byte(char32_t code) {
  if (code >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[code] < 0) return std::nullopt;
  return static_cast<uint8_t>(kByteAlphabet.bytes[code]);
}

void append_byte_level(std::string& spelling, std::string_view bytes) {
  for (const char byte : bytes) append_character(spelling, byte_level_character(byte));
}

}  // namespace keel::bpe
