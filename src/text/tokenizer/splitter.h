// The common ways to cut text into words, written out to work on 64 bytes at a time.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace keel::bpe {

enum class Splitter : uint8_t {
  kNone,                   // the text is one word
  kGpt2,                   // kGpt2Pattern
  kDigitsGpt2,             // each digit alone, and kGpt2Pattern on what lies between
  kQwen,                   // kQwenPattern
  kLlama3,                 // kLlama3Pattern
  kEachSpace,              // before each space
  kRunsOfSpaces,           // before each run of spaces
  kRunsOfSpacesAndLetters  // and between an ASCII letter and any other ASCII character but a space
};

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

inline constexpr size_t kLeastCuts = 64;

// Cuts the first words, at least one, from valid UTF-8 that is not empty, and returns their count. Writes the
// end of each, plus `offset`, to `ends`, which has room for at least kLeastCuts.
size_t cut_words(Splitter splitter, std::string_view text, size_t offset, std::span<size_t> ends);

}  // namespace keel::bpe
