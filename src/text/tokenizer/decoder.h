// The "decoder" of a tokenizer.json: steps that turn tokens back into text as they arrive.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace keel::bpe {

struct DecoderStep {
  enum class Kind : uint8_t {
    kJoinWithSpaces,  // what happens when a file has no decoder
    kByteLevel,
    kByteFallback,
    kFuse,
    kMetaspace,
    kReplace,
    kStrip
  };
  Kind kind;
  std::string content;  // what is put for a match, or the character that is stripped
  Pattern pattern;
  size_t start = 0;  // the most characters stripped from the front; for Metaspace, 1 if spaces are prepended
  size_t stop = 0;   // the most stripped from the back
};

// Decodes one sequence. Each step holds back only what a later token could change.
class Decoder {
 public:
  explicit Decoder(std::span<const DecoderStep> steps);

  // Both append the text that is settled to `text`.
  void add(std::string_view token, std::string& text) { pass(0, token, text); }
  void finish(std::string& text);

 private:
  struct Stage {
    const DecoderStep* step = nullptr;
    bool fused = false;    // what arrives is the parts of one long token
    bool gathers = false;  // needs that token whole
    size_t seen = 0;       // tokens, or characters stripped
    std::string held;
  };

  void pass(size_t index, std::string_view token, std::string& text);
  void apply(size_t index, std::string_view token, std::string& text);
  void release_bytes(size_t index, std::string& text);

  std::vector<Stage> stages_;
};

}  // namespace keel::bpe
