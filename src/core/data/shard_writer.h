// Writes a shard with its sidecar, in constant memory.
#pragma once

#include <span>
#include <string>

#include "core/data/buffered_file.h"
#include "core/data/sidecar.h"
#include "core/data/vocabulary.h"

namespace keel {

// Dropped before commit(), it leaves nothing.
class ShardWriter {
 public:
  ShardWriter(const Path& prefix, const Vocabulary& vocabulary);

  // Appends `ids` to `packed` as this shard stores them. Safe beside the other calls.
  void pack(std::span<const TokenId> ids, std::string& packed) const;
  // Adds documents whose ids were packed in a row.
  void add_packed(std::string_view packed, std::span<const DocumentRecord> records);
  // Adds a document of another shard, as stored there; its EOS is supplied if it lacks one.
  void add(std::span<const TokenId> ids, DocumentRecord record);
  // The documents, tokens and bytes are counted here; the rest is the caller's to fill in before commit().
  Sidecar& sidecar() { return sidecar_; }
  void commit();

 private:
  Path prefix_;
  IdType type_;
  BufferedFile tokens_;
  BufferedFile records_;
  Sidecar sidecar_;
};

}  // namespace keel
