#include "text/tokenizer/bpe_model.h"

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

constexpr bool is_ascii_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

constexpr bool letter_meets_sign(char left, char right) {
  return ((left | right) & 0x80) == 0 && is_ascii_letter(left) != is_ascii_letter(right);
}

}  // namespace

void BpeModel::index_symbols() {
  std::string spelled;
  for (int byte = 0; byte < 256; ++byte) {
    respell(std::string(1, static_cast<char>(byte)), spelled);
    byte_symbols[byte] = spelling.byte_level || byte < 0x80 ? vocabulary.find(spelled) : kNoToken;
    fallback_symbols[byte] = byte_fallback ? vocabulary.find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
}

Splitter BpeModel::harmless_splitter(std::vector<std::string>& crossing) const {
  constexpr size_t kMostCrossing = 4;
  const std::string& space = spelling.space;
  if (space.empty() || ignore_merges || vocabulary.find(space) == kNoToken) return Splitter::kNone;
  // A character that leaves no symbol would let its neighbours merge.
  const auto has_symbol = [&](int byte) { return byte_symbols[byte] != kNoToken; };
  bool drops_nothing = true;
  bool letters_stand_apart = true;
  for (int byte = 0; byte < 256; ++byte) {
    drops_nothing &= has_symbol(byte) || fallback_symbols[byte] != kNoToken;
    if (is_ascii_letter(static_cast<char>(byte))) letters_stand_apart &= has_symbol(byte);
  }
  if (!drops_nothing && (!unknown_token || unknown_token->ends_with(space))) return Splitter::kNone;
  letters_stand_apart &= drops_nothing;
  for (const TokenId id : merges.all_joined()) {
    std::string_view token = vocabulary.spelling(id);
    letters_stand_apart &= std::ranges::adjacent_find(token, letter_meets_sign) == token.end();
    while (token.starts_with(space)) token.remove_prefix(space.size());
    if (token.find(space) == std::string_view::npos) continue;
    // A token made of stand-ins is spelled otherwise than its text.
    if (!drops_nothing || token.find("<0x") != std::string_view::npos || crossing.size() == kMostCrossing)
      return Splitter::kNone;
    std::string text(token);
    for (size_t at = 0; (at = text.find(space, at)) != std::string::npos; ++at)
      text.replace(at, space.size(), " ");
    if (std::ranges::count(crossing, text) == 0) crossing.push_back(std::move(text));
  }
  return letters_stand_apart ? Splitter::kRunsOfSpacesAndLetters : Splitter::kRunsOfSpaces;
}

size_t BpeModel::plain_symbols(std::string_view word, std::span<TokenId> symbols) const {
  if (word.size() > symbols.size()) return 0;
  size_t count = 0;
  for (size_t at = 0; at < word.size();) {
    symbols[count] = byte_symbols[static_cast<uint8_t>(word[at])];
    if (symbols[count] != kNoToken) [[likely]] {
      ++count;
      ++at;
      continue;
    }
    if (spelling.byte_level || word[at] == ' ') return 0;
    const std::string_view character = word.substr(at, character_at(word, at).bytes);
    at += character.size();
    symbols[count] = vocabulary.find(character);
    if (symbols[count] != kNoToken) {
      ++count;
      continue;
    }
    for (const char byte : character) {
      symbols[count] = fallback_symbols[static_cast<uint8_t>(byte)];
      if (symbols[count++] == kNoToken) return 0;
    }
  }
  return count;
}

void BpeModel::respell(std::string_view word, std::string& out) const {
  out.clear();
  if (spelling.byte_level) {
    append_byte_level(out, word);
    return;
  }
  for (const char byte : word) {
    if (byte == ' ' && !spelling.space.empty()) {
      out += spelling.space;
    } else {
      out += byte;
    }
  }
}

bool SymbolReader::read(std::vector<TokenId>& symbols) {
  constexpr size_t kPartBytes = 4096;
  symbols.clear();
  if (at_ == word_.size()) return false;
  for (const size_t end = std::min(word_.size(), at_ + kPartBytes); at_ < end;) {
    const TokenId symbol = model_->byte_symbols[static_cast<uint8_t>(word_[at_])];
    if (symbol == kNoToken) {
      read_rare(symbols);
    } else {
      flush_unknown(symbols);
      symbols.push_back(symbol);
      ++at_;
    }
  }
  if (at_ == word_.size()) flush_unknown(symbols);
  return true;
}

void SymbolReader::read_rare(std::vector<TokenId>& symbols) {
  const size_t bytes = model_->spelling.byte_level ? 1 : character_at(word_, at_).bytes;
  std::string_view character = word_.substr(at_, bytes);
  std::string respelled;
  if (bytes == 1) {
    model_->respell(character, respelled);
    character = respelled;
  }
  at_ += bytes;
  if (const TokenId symbol = model_->vocabulary.find(character); symbol != kNoToken) {
    flush_unknown(symbols);
    symbols.push_back(symbol);
    return;
  }
  const auto fallback = [&](char byte) { return model_->fallback_symbols[static_cast<uint8_t>(byte)]; };
  if (std::ranges::none_of(character, [&](char byte) { return fallback(byte) == kNoToken; })) {
    // As in the library, these go ahead of a pending unknown token.
    for (const char byte : character) symbols.push_back(fallback(byte));
    return;
  }
  unencodable_bytes_ += static_cast<int64_t>(bytes);
  if (!model_->fuse_unknown) flush_unknown(symbols);
  unknown_pending_ = model_->unknown_token.has_value();
}

void SymbolReader::flush_unknown(std::vector<TokenId>& symbols) {
  if (!unknown_pending_) return;
  unknown_pending_ = false;
  const std::string token = model_->unknown_token.value_or("");
  symbols.push_back(model_->vocabulary.find(token));
  if (symbols.back() == kNoToken) {
    refuse(
        "the text has a character that tokenizer.json lacks, and its unk_token {:?} is not in its "
        "vocabulary; add that token, or set unk_token to null",
        token);
  }
}

}  // namespace keel::bpe
