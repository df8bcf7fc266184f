// Tokenized documents on disk, as Megatron's indexed PREFIX.bin and PREFIX.idx.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "data/sequence.h"

namespace keel {

inline constexpr std::string_view kTokensSuffix = ".bin";
inline constexpr std::string_view kIndexSuffix = ".idx";
// Only for dialogues: a byte for each token, 1 if the model is to learn it and else 0.
inline constexpr std::string_view kMaskSuffix = ".keel.mask";
// The magic word and version 1.
inline constexpr std::string_view kIndexStart{"MMIDIDX\0\0\1\0\0\0\0\0\0\0", 17};

// The types of id, by the code that an index gives them.
enum class IdType : uint8_t { kUint8 = 1, kInt8, kInt16, kInt32, kInt64, kFloat64, kFloat32, kUint16 };

Path with_suffix(const Path& prefix, std::string_view suffix);

// Immutable, cheap to copy and safe to share between threads. Its copies share its descriptors. Opening reads
// a few bytes whatever the size; damage is refused then, or when the damaged part is read.
class Shard {
 public:
  // `prefix` is the path without its extension.
  static Shard open(const Path& prefix);

  int64_t documents() const;
  int64_t tokens() const;
  // A document's ids: with its EOS, if Keel wrote the shard.
  std::vector<TokenId> document(int64_t index) const;
  // What each position of a document must predict: the next id, or kNoLabel. The last position has none, and
  // in a dialogue neither have those before a token that is not the assistant's.
  std::vector<TokenId> labels(int64_t index) const;
  // The number of tokens before a document. `index` may be documents().
  int64_t document_start(int64_t index) const;
  // The same for `count` documents in a row.
  std::vector<int64_t> document_starts(int64_t first, int64_t count) const;
  // Appends `count` ids, from token number `first` on.
  void read_tokens(int64_t first, int64_t count, std::vector<TokenId>& ids) const;
  // The mask of the same tokens; empty unless the shard holds dialogues.
  std::string read_mask(int64_t first, int64_t count) const;
  // Reads the whole index, and refuses one whose lengths and offsets disagree.
  void check_index() const;

 private:
  struct Files;
  std::shared_ptr<const Files> files_;
};

// Reads a shard's tokens from front to back, in blocks.
class TokenWindow {
 public:
  explicit TokenWindow(Shard shard) : shard_(std::move(shard)) {}

  // The view lasts until the next call.
  std::span<const TokenId> read(int64_t first, int64_t count);

 private:
  Shard shard_;
  int64_t first_ = 0;
  std::vector<TokenId> ids_;
};

// Refuses an id that is not below `vocabulary`, naming the shard and the document.
void check_ids(std::span<const TokenId> ids, int64_t vocabulary, const Path& prefix, int64_t document);

}  // namespace keel
