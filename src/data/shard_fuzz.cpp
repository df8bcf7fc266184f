// Reads any bytes as a shard's index, as a sidecar and as a folder's list. Only a refusal may come of it.
#include <cstdlib>

#include "data/shard_list.h"
#include "data/sidecar.h"
#include "support/fuzzer.h"
#include "support/scratch_folder.h"

namespace keel {
namespace {

// The tokens of every index: 24 bytes, which each type of id divides.
constexpr std::string_view kTokens{"\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0", 24};

void read_shard(const Path& prefix) {
  const Shard shard = Shard::open(prefix);
  int64_t tokens = 0;
  for (int64_t i = 0; i < shard.documents(); ++i) tokens += std::ssize(shard.document(i));
  if (tokens != shard.tokens()) std::abort();
  shard.document_starts(0, shard.documents() + 1);
  shard.check_index();
}

}  // namespace

void fuzz(std::string_view input) {
  static const ScratchFolder scratch;
  const Path prefix = scratch.path() / "shard";
  scratch.write(with_suffix(prefix, kTokensSuffix), kTokens);
  if (!input.starts_with('{')) {
    scratch.write(with_suffix(prefix, kIndexSuffix), input);
    read_shard(prefix);
  } else if (input.find("\"shards\"") == std::string_view::npos) {
    scratch.write(with_suffix(prefix, kSidecarSuffix), input);
    check_shard_files(prefix, read_sidecar(prefix), /*thorough=*/true);
  } else {
    scratch.write(kShardListName, input);
    for (const Path& listed : shards_in_folder(scratch.path())) {
      if (listed.parent_path() != scratch.path()) std::abort();
    }
  }
}

}  // namespace keel
