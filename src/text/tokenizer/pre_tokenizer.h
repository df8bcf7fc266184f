// The "pre_tokenizer" of a tokenizer.json: steps that each cut or respell the pieces of the one before.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pattern.h"

namespace keel::bpe {

// What becomes of the matches of a pattern.
enum class SplitBehavior : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

struct SplitStep {
  Pattern pattern;
  SplitBehavior behavior = SplitBehavior::kIsolated;
  bool invert = false;  // what lies between the matches counts as the matches
};

// Puts `prefix` before a piece that does not start with it.
struct PrefixStep {
  std::string prefix;
  bool opening_only = false;  // only at the start of the document
};

// Spells each byte as its byte-level character.
struct ByteLevelStep {};

// A NormalizerStep here exchanges spaces and the Metaspace character.
using PreTokenizerStep = std::variant<SplitStep, PrefixStep, ByteLevelStep, NormalizerStep>;

// Holds scratch memory, so each thread needs its own.
class PreTokenizer {
 public:
  using Take = std::function<void(std::string_view)>;

  explicit PreTokenizer(std::span<const PreTokenizerStep> steps) : steps_(steps), buffers_(steps.size()) {}

  // Passes what the last step makes of `piece`, in order, and never an empty text.
  void run(Piece piece, const Take& take) { run_from(0, piece, take); }

 private:
  void run_from(size_t index, Piece piece, const Take& take);

  std::span<const PreTokenizerStep> steps_;
  std::vector<std::array<std::string, 2>> buffers_;  // by step
};

}  // namespace keel::bpe
