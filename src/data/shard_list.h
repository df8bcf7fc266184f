// keel-shards.json, which lists the shards that `keel prepare --out` wrote and marks the folder as complete.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "data/text_counts.h"

namespace keel {

inline constexpr std::string_view kShardListName = "keel-shards.json";
// The folder beside it that holds unfinished work.
inline constexpr std::string_view kUnfinishedName = ".keel-partial";

struct ShardList {
  std::string key;  // stands for the input and the settings
  std::string tokenizer_hash;
  std::vector<std::string> inputs;  // the command's names, folders and globs, made absolute
  std::vector<std::string> shards;  // prefixes within the folder, in the order of the input
  TextCounts counts;
  std::vector<std::string> notes;
};

// Empty if the folder has none.
std::optional<ShardList> read_shard_list(const Path& folder);
void write_shard_list(const Path& folder, const ShardList& list);

// The prefixes of the shards that a folder lists, else of those directly in it. Refuses an unfinished folder.
std::vector<Path> shards_in_folder(const Path& folder);
// Whether `keel prepare --out` wrote this file, which is then no part of a corpus that it lies in.
bool is_keel_output(const Path& file);

}  // namespace keel
