// Tokenizes corpus files into a folder of shards that a user can keep, share or give to Megatron.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "data/shard_list.h"
#include "text/corpus/corpus_options.h"

namespace keel {

struct ShardFolderRequest {
  Path model_folder;
  std::optional<std::string> eos;
  std::vector<std::string> patterns;
  CorpusOptions options;
  bool deduplicate = false;
  Path out;
  bool overwrite = false;  // replaces shards that Keel made there from other files or with another tokenizer
  int64_t threads = 1;
};

// The shards appear in the folder only when all are written. Stopped or killed earlier, it continues from the
// finished files. It replaces no file but the shards that the folder lists.
ShardList write_shard_folder(const ShardFolderRequest& request);

}  // namespace keel
