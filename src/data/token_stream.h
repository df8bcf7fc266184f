// A training set as one row of tokens, read at any place without a pass over the data.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/file.h"
#include "data/prepared_data.h"
#include "data/shard.h"

namespace keel {

// Documents that follow each other both in a shard and in a set. A set's file of extents lists them in
// order, so leaving out held-out documents and duplicates copies no tokens.
struct Extent {
  int64_t start = 0;  // the set's tokens before it
  int64_t first_document = 0;
  int64_t documents = 0;
  uint32_t shard = 0;
  uint32_t lacks_eos = 0;  // 1 if each document is to get an EOS
};
static_assert(sizeof(Extent) == 32);

// Keeps the most recently used shards open, within a small part of the limit on descriptors. Thread-safe.
class OpenShards {
 public:
  OpenShards();
  Shard get(const Path& prefix);

 private:
  size_t capacity_;
  std::mutex mutex_;
  std::list<std::pair<Path, Shard>> recent_;
};

struct TokenSlice {
  std::vector<TokenId> ids;
  std::vector<bool> starts_document;
  std::string mask;  // only for dialogues
};

// Safe to share between threads.
class TokenStream {
 public:
  TokenStream(DocumentSet set, const PreparedData& data, std::shared_ptr<OpenShards> shards);

  TokenSlice read(int64_t first, int64_t count) const;

 private:
  void read_extent(const Extent& extent, int64_t offset, int64_t count, TokenSlice& slice) const;

  DocumentSet set_;
  TokenId eos_;
  int64_t vocabulary_;
  MappedFile extents_;
  std::shared_ptr<OpenShards> shards_;
};

}  // namespace keel
