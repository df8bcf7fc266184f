#include "core/text/chat/dialogue_file.h"

#include <optional>

#include "core/base/json.h"
#include "core/text/chat/dialogue.h"
#include "core/text/corpus/corpus_reader.h"
#include "core/text/corpus/file_kind.h"

namespace keel {

bool holds_dialogues(const Path& file) {
  if (const std::string format = format_of_name(file); format.empty() || format == "text") return false;
  const std::unique_ptr<CorpusReader> reader =
      open_corpus(file, {.skip_bad_records = true, .dialogues = true});
  const std::unique_ptr<CorpusChunk> chunk = reader->next();
  if (!chunk) return false;
  std::optional<bool> found;
  chunk->parse([&](const Document& document) {
    if (found) return;
    const Json record = parse_json(document.text, file.native());
    found = is_dialogue(record) && !record.contains("text");
  });
  return found.value_or(false);
}

}  // namespace keel
