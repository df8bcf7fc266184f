// Tokenized documents on disk.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/base/path.h"
#include "core/text/tokenizer/tokenizer.h"

namespace keel {

// Immutable, cheap to copy and safe to share between threads.
class Shard {
 public:
  // `prefix` is the path without its extension.
  static Shard open(const Path& prefix);

  int64_t documents() const;
  // A document's ids, with its EOS.
  std::vector<TokenId> document(int64_t index) const;

 private:
  struct Files;
  std::shared_ptr<const Files> files_;
};

}  // namespace keel
