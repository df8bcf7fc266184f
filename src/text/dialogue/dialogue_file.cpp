#include "text/dialogue/dialogue_file.h"

#include <optional>

#include "base/json.h"
#include "text/corpus/corpus_reader.h"
#include "text/corpus/file_kind.h"
#include "text/dialogue/dialogue.h"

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
