// No pattern here looks behind, so each block of 64 bytes starts afresh at the start of a word. Its masks
// have a bit a byte, and all bytes of a character share its class; `mask << 1` reads "follows one of these".
#include "text/tokenizer/splitter.h"

#include "text/tokenizer/byte_vector.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

// Callers may not take all the words they are given, so few long ones are cut at once.
constexpr size_t kEnoughBytes = 8 << 10;

constexpr uint64_t bit(size_t place) { return place < 64 ? uint64_t{1} << place : 0; }
constexpr uint64_t run_starts(uint64_t mask) { return mask & ~(mask << 1); }
// std::popcount is a call to a library on the baseline of x86.
constexpr size_t count_bits(uint64_t mask) {
  mask -= mask >> 1 & 0x5555555555555555;
  mask = (mask & 0x3333333333333333) + (mask >> 2 & 0x3333333333333333);
  return ((mask + (mask >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56;
}
constexpr bool is_llama_like(Splitter kind) { return kind == Splitter::kQwen || kind == Splitter::kLlama3; }
constexpr bool looks_ahead(Splitter kind) { return kind < Splitter::kEachSpace; }
constexpr uint8_t number_class(Splitter kind) {
  return kind == Splitter::kDigitsGpt2 ? kNumericClass : kNumberClass;
}

// The length of 's, 't, 're, 've, 'm, 'll or 'd at the apostrophe that `text` starts with, else 0.
size_t contraction_bytes(std::string_view text, bool any_case) {
  const auto letter = [&](size_t at) { return at < text.size() ? text[at] | (any_case ? 0x20 : 0) : 0; };
  switch (letter(1)) {
    case 's':
    case 't':
    case 'm':
    case 'd':
      return 2;
    case 'r':
    case 'v':
      return letter(2) == 'e' ? 3 : 0;
    case 'l':
      return letter(2) == 'l' ? 3 : 0;
    default:
      // The long s is a form of s.
      return any_case && text.starts_with("'\u017F") ? 3 : 0;
  }
}

struct Classes {
  uint64_t letters, numbers, spaces, others;
  uint64_t blanks;         // U+0020
  uint64_t continuations;  // bytes that start no character

  uint64_t first_bytes(uint64_t last_bytes) const {
    for (int step = 0; step < 2; ++step) {  // no white space is longer than three bytes
      last_bytes = (last_bytes & ~continuations) | (last_bytes & continuations) >> 1;
    }
    return last_bytes;
  }
  uint64_t all_bytes(uint64_t first_bytes) const {
    for (int step = 0; step < 3; ++step) first_bytes |= first_bytes << 1 & continuations;
    return first_bytes;
  }
};

inline uint64_t ascii_letters(const ByteBlock& block) {
  return block.where([](ByteVector b) { return ((b | 0x20) >= 'a') & ((b | 0x20) <= 'z'); });
}

[[gnu::always_inline]] inline Classes classify(const ByteBlock& block, std::string_view text, uint8_t numbers,
                                               const CharacterClasses& table) {
  Classes is{};
  is.letters = ascii_letters(block);
  is.numbers = block.where([](ByteVector b) { return (b >= '0') & (b <= '9'); });
  is.blanks = block.equal_to(' ');
  is.spaces = is.blanks | block.where([](ByteVector b) { return (b >= '\t') & (b <= '\r'); });
  is.continuations = block.where([](ByteVector b) { return b < -64; });
  const uint64_t beyond_ascii = block.where([](ByteVector b) { return b; });
  for (uint64_t leads = beyond_ascii & ~is.continuations; leads != 0; leads &= leads - 1) {
    const int place = std::countr_zero(leads);
    const Character character = character_at(text, place);
    const uint8_t classes = table.of(character.code);
    const uint64_t bytes = ((uint64_t{1} << character.bytes) - 1) << place;
    is.letters |= (classes & kLetterClass) != 0 ? bytes : 0;
    is.numbers |= (classes & numbers) != 0 ? bytes : 0;
    is.spaces |= (classes & kSpaceClass) != 0 ? bytes : 0;
  }
  is.others = block.present() & ~(is.letters | is.numbers | is.spaces);
  return is;
}

uint64_t gpt2_starts(const Classes& is, bool lone_digits) {
  const uint64_t grouped_numbers = lone_digits ? 0 : is.numbers;
  const uint64_t runs = run_starts(is.letters) | run_starts(grouped_numbers) | run_starts(is.others);
  const uint64_t last_spaces = is.first_bytes(is.spaces & (is.letters | grouped_numbers | is.others) >> 1);
  const uint64_t digits = lone_digits ? is.numbers & ~is.continuations : 0;
  return (runs & ~(is.blanks << 1)) | run_starts(is.spaces) | last_spaces | digits;
}

uint64_t groups_of_three(const Classes& is) {
  uint64_t starts = run_starts(is.numbers);
  if ((is.numbers & is.numbers << 1 & is.numbers << 2 & is.numbers << 3) == 0) return starts;
  int digits = 0;
  for (uint64_t rest = is.numbers & ~is.continuations; rest != 0; rest &= rest - 1) {
    const uint64_t digit = rest & -rest;
    digits = (starts & digit) != 0 || digits == 3 ? 1 : digits + 1;
    if (digits == 1) starts |= digit;
  }
  return starts;
}

uint64_t llama_starts(const Classes& is, uint64_t line_ends, bool lone_digits) {
  const uint64_t gaps = is.spaces & ~line_ends;
  const uint64_t others = run_starts(is.others) & ~(is.blanks << 1);
  const uint64_t letters = run_starts(is.letters) & ~((gaps | is.all_bytes(others)) << 1);
  const uint64_t numbers = lone_digits ? is.numbers & ~is.continuations : groups_of_three(is);
  // Adding a bit at the start of a run carries through it: these line ends belong to the signs before them.
  const uint64_t taken_line_ends = line_ends & ~(line_ends + (line_ends & is.others << 1));
  const uint64_t last_gaps = is.first_bytes(gaps & (is.letters | is.numbers | is.others) >> 1);
  uint64_t starts = others | letters | numbers | run_starts(is.spaces & ~taken_line_ends) | last_gaps;
  // An indent starts a word, unless another line end follows it.
  for (uint64_t indents = gaps & line_ends << 1; indents != 0; indents &= indents - 1) {
    const uint64_t indent = indents & -indents;
    if (((gaps + indent) & ~gaps & line_ends) == 0) starts |= indent;
  }
  return starts;
}

// The places in the first block of `text`, other than 0, where a word surely starts.
template <Splitter Kind>
[[gnu::always_inline]] inline uint64_t word_starts(std::string_view text, const CharacterClasses& table) {
  const ByteBlock block(text);
  if constexpr (Kind == Splitter::kEachSpace) return block.equal_to(' ') & ~bit(0);
  if constexpr (Kind == Splitter::kRunsOfSpaces) return run_starts(block.equal_to(' ')) & ~bit(0);
  if constexpr (Kind == Splitter::kRunsOfSpacesAndLetters) {
    const uint64_t blanks = block.equal_to(' ');
    const uint64_t letters = ascii_letters(block);
    const uint64_t signs = block.where([](ByteVector b) { return ~b; }) & ~(letters | blanks);
    return (run_starts(blanks) | (letters & signs << 1) | (signs & letters << 1)) & ~bit(0);
  }
  const Classes is = classify(block, text, number_class(Kind), table);
  uint64_t starts = 0;
  if constexpr (is_llama_like(Kind)) {
    const uint64_t line_ends = block.where([](ByteVector b) { return (b == '\n') | (b == '\r'); });
    starts = llama_starts(is, line_ends, Kind == Splitter::kQwen);
  } else {
    starts = gpt2_starts(is, Kind == Splitter::kDigitsGpt2);
  }
  for (uint64_t rest = starts & block.equal_to('\''); rest != 0; rest &= rest - 1) {
    const size_t place = std::countr_zero(rest);
    if (const size_t bytes = contraction_bytes(text.substr(place), is_llama_like(Kind))) {
      starts = (starts & ~bit(place + 1)) | bit(place + bytes);
    }
  }
  // How white space at the end of the block divides depends on what comes after.
  const int open_spaces = std::countl_one(is.spaces);
  return starts & block.present() & ~bit(0) & ~uint64_t{0} >> std::max(open_spaces - 1, 0);
}

// The end of a first word that starts with white space and holds nothing else.
size_t spaces_end(Splitter kind, std::string_view text) {
  const size_t end = skip_class(text, 0, kSpaceClass);
  if (is_llama_like(kind)) {
    const size_t line_end = text.substr(0, end).find_last_of("\r\n");
    if (line_end != std::string_view::npos) return line_end + 1;
  }
  if (end == text.size() || (kind == Splitter::kDigitsGpt2 && has_class_at(text, end, kNumericClass)))
    return end;
  const size_t last = start_before(text, end);
  return last == 0 ? end : last;
}

// The end of the first word where its block shows no other: it is the last word, a long one, or stands before
// long white space. That rules out a contraction or a group of digits with anything after it.
size_t lone_word_end(Splitter kind, std::string_view text) {
  const size_t second = character_at(text, 0).bytes;
  if (second == text.size()) return second;
  const uint8_t numbers = number_class(kind);
  if (has_class_at(text, 0, kSpaceClass) && has_class_at(text, second, kSpaceClass))
    return spaces_end(kind, text);
  if (has_class_at(text, second, kLetterClass)) return skip_class(text, second, kLetterClass);
  if (has_class_at(text, second, numbers)) return skip_class(text, second, numbers);
  const size_t end = skip_class(text, second, kLetterClass | numbers | kSpaceClass, false);
  return is_llama_like(kind) ? std::min(text.find_first_not_of("\r\n", end), text.size()) : end;
}

// The same for a splitter that goes by two neighbouring bytes alone.
template <Splitter Kind>
size_t next_start(std::string_view text, const CharacterClasses& table) {
  for (size_t at = ByteBlock::kBytes - 1; at < text.size(); at += ByteBlock::kBytes - 1) {
    if (const uint64_t starts = word_starts<Kind>(text.substr(at), table))
      return at + std::countr_zero(starts);
  }
  return text.size();
}

template <Splitter Kind>
size_t cut_blocks(std::string_view text, size_t offset, std::span<size_t> ends) {
  const CharacterClasses& table = CharacterClasses::get();
  size_t words = 0;
  for (size_t at = 0; at < std::min(text.size(), kEnoughBytes) && words + kLeastCuts <= ends.size();) {
    const std::string_view rest(text.data() + at, text.size() - at);
    uint64_t starts = word_starts<Kind>(rest, table);
    if (starts == 0) {
      at += looks_ahead(Kind) ? lone_word_end(Kind, rest) : next_start<Kind>(rest, table);
      ends[words++] = offset + at;
      continue;
    }
    const size_t last = at + 63 - std::countl_zero(starts);
    // Sixteen at a time, whether there are so many or not: the count is unpredictable.
    size_t* out = &ends[words];
    words += count_bits(starts);
    for (; starts != 0; out += 16) {
#pragma GCC unroll 16
      for (int index = 0; index < 16; ++index) {
        out[index] = offset + at + __builtin_ctzll(starts | bit(63));
        starts &= starts - 1;
      }
    }
    at = last;
  }
  return words;
}

}  // namespace

size_t cut_words(Splitter splitter, std::string_view text, size_t offset, std::span<size_t> ends) {
  switch (splitter) {
    case Splitter::kGpt2:
      return cut_blocks<Splitter::kGpt2>(text, offset, ends);
    case Splitter::kDigitsGpt2:
      return cut_blocks<Splitter::kDigitsGpt2>(text, offset, ends);
    case Splitter::kQwen:
      return cut_blocks<Splitter::kQwen>(text, offset, ends);
    case Splitter::kLlama3:
      return cut_blocks<Splitter::kLlama3>(text, offset, ends);
    case Splitter::kEachSpace:
      return cut_blocks<Splitter::kEachSpace>(text, offset, ends);
    case Splitter::kRunsOfSpaces:
      return cut_blocks<Splitter::kRunsOfSpaces>(text, offset, ends);
    case Splitter::kRunsOfSpacesAndLetters:
      return cut_blocks<Splitter::kRunsOfSpacesAndLetters>(text, offset, ends);
    case Splitter::kNone:
      break;
  }
  ends[0] = offset + text.size();
  return 1;
}

}  // namespace keel::bpe
