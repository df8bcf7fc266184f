// The "normalizer" of a tokenizer.json.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer/pattern.h"

namespace keel::bpe {

// A segment of a document on its way to the model.
struct Piece {
  std::string_view text;
  // How many bytes at the front stem from the document's first character. Metaspace can treat those apart.
  size_t opening_bytes = 0;

  Piece part(size_t start, size_t end) const {
    return {text.substr(start, end - start),
            opening_bytes > start ? std::min(opening_bytes, end) - start : 0};
  }
};

struct NormalizerStep {
  enum class Kind : uint8_t {
    kNfc,
    kNfd,
    kNfkc,
    kNfkd,
    kLowercase,
    kPrepend,
    kReplace,
    kStripLeft,
    kStripRight
  };
  Kind kind;
  std::string content;  // what is prepended, or put for a match
  Pattern pattern;
};

// The result lies in `piece` or in one of `buffers`, in which `piece` must not lie.
Piece normalize(std::span<const NormalizerStep> steps, Piece piece, std::array<std::string, 2>& buffers);

}  // namespace keel::bpe
