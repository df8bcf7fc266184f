// All that a loaded tokenizer holds, and the three stages of loading it.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe_model.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/tokenizer.h"

namespace keel::bpe {

// In the order that a text passes through.
struct Tables {
  AddedTokenFinder raw_tokens;
  std::vector<NormalizerStep> normalizer;
  AddedTokenFinder normalized_tokens;
  std::vector<PreTokenizerStep> pre_tokenizer;
  bool marks_opening = false;  // whether a step asks for Piece::opening_bytes
  Splitter splitter = Splitter::kNone;
  std::vector<std::string> crossing;  // a text with one of these does not go through the splitter
  BpeModel model;
  std::vector<TokenId> ids_before, ids_after;  // what the post-processor adds
  std::vector<DecoderStep> decoder;

  std::string components;         // tokenizer.json without its vocabulary and merges
  std::vector<AddedToken> added;  // by id, spelt as the files have them
  std::map<std::string, TokenId, std::less<>> added_ids;
  std::map<TokenId, std::string> added_spellings;  // for the decoder
  std::vector<bool> is_skipped;                    // by id, when special tokens are
  int64_t size = 0;
  std::string file_hash;  // of tokenizer.json
  std::string hash;       // the same, unless the files beside it change some ids
  std::vector<std::string> warnings;
};

// How many readable bytes must follow the text that read_vocabulary is given.
inline constexpr size_t kJsonPaddingBytes = 64;
inline constexpr size_t kMaxAddedTokenBytes = 4096;

// Reads the vocabulary and the merges, which are nearly all of a tokenizer.json, and returns the rest as
// JSON. Empty if the text is not valid JSON.
std::string read_vocabulary(std::string_view text, BpeModel& model);
// Reads that rest. Returns the added tokens as the file lists them.
std::vector<AddedToken> read_components(const Json& json, Tables& tables);
// Numbers the added tokens, and exchanges steps for faster ones that give the same ids. `from_config` are
// those of the files beside tokenizer.json, and `rows` the embedding's.
void finish_tables(const std::vector<AddedToken>& listed, const std::vector<AddedToken>& from_config,
                   int64_t rows, Tables& tables);

}  // namespace keel::bpe
