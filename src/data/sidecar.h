// What Keel stores beside a shard: PREFIX.keel.json about the whole, and PREFIX.keel.docs about each
// document.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/shard.h"
#include "data/text_counts.h"

namespace keel {

inline constexpr std::string_view kRecordsSuffix = ".keel.docs";
inline constexpr std::string_view kSidecarSuffix = ".keel.json";
// The sidecar is last, as it is written last: it marks the others as complete.
inline constexpr std::array kShardSuffixes = {kTokensSuffix, kIndexSuffix, kRecordsSuffix, kMaskSuffix,
                                              kSidecarSuffix};

// Data up to this size is read in full to check it. Larger data is checked by its sizes and by samples.
inline constexpr int64_t kFullCheckBytes = int64_t{1} << 30;

// All that splitting and deduplication need to know of a document, so that they never read its tokens.
struct DocumentRecord {
  uint64_t text_hash = 0;  // of a dialogue's ids and mask
  // Of the ids, or of a dialogue's first turn. Documents that share it are never on both sides of the split.
  uint64_t overlap_hash = 0;
  uint64_t group_hash = 0;  // of its group's name, else of its text or first turn; the lowest are held out
  uint32_t tokens = 0;      // with EOS
  uint32_t bytes = 0;
  uint32_t split = 0;      // its place in Sidecar::splits
  uint32_t lacks_eos = 0;  // 1 if the shard holds it without its EOS
};
static_assert(sizeof(DocumentRecord) == 40);

// The hash of ids as 32-bit numbers.
uint64_t hash_ids(std::span<const TokenId> ids);

// Something that a reader said of some of a shard's files.
struct ReaderNote {
  std::string text;
  int64_t first_file = 0;
  int64_t files = 0;
};

struct Sidecar {
  std::string tokenizer_hash;
  TokenId eos = 0;
  std::string chat_hash;  // ChatFormat::hash, if the shard holds dialogues
  std::string key;        // stands for the input and the settings
  TextCounts counts;
  std::vector<std::string> splits;
  std::vector<ReaderNote> notes;

  struct File {
    int64_t bytes = 0;
    std::string hash;
  };
  std::vector<File> files;  // in the order of kShardSuffixes; only dialogues have a mask
};

Json to_json(const Sidecar& sidecar);
// Refuses one that is damaged or too new.
Sidecar read_sidecar(const Path& prefix);
// Refuses a shard whose files differ from the sidecar in size or, if `thorough`, in content.
void check_shard_files(const Path& prefix, const Sidecar& sidecar, bool thorough);
// The sidecar of a shard that is there and passes that check. For shards that can be made again.
std::optional<Sidecar> find_intact_shard(const Path& prefix, bool thorough);

}  // namespace keel
