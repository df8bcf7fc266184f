// Writes a shard with its sidecar, in constant memory.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/buffered_file.h"
#include "data/sidecar.h"
#include "data/vocabulary.h"

namespace keel {

// Dropped before commit(), it leaves nothing.
class ShardWriter {
 public:
  ShardWriter(const Path& prefix, const DataTokenizer& vocabulary, bool dialogues = false);

  // Appends `ids` to `packed` as this shard stores them. Safe beside the other calls.
  void pack(std::span<const TokenId> ids, std::string& packed) const;
  // Adds documents whose ids were packed in a row. Only dialogues have a mask.
  void add_packed(std::string_view packed, std::span<const DocumentRecord> records,
                  std::string_view mask = {});
  // Adds a document of another shard, as stored there; its EOS is supplied if it lacks one.
  void add(std::span<const TokenId> ids, DocumentRecord record, std::string_view mask = {});
  // The documents, tokens, bytes and labels are counted here; the caller fills in the rest before commit().
  Sidecar& sidecar() { return sidecar_; }
  void commit();

 private:
  Path prefix_;
  IdType type_;
  BufferedFile tokens_;
  BufferedFile records_;
  std::optional<BufferedFile> mask_;
  Sidecar sidecar_;
};

}  // namespace keel
