// llama.cpp stores no tokenizer pipeline, only the name of one that it has built in. This finds that name.
#pragma once

#include <string>

#include "base/json_fwd.h"
#include "base/path.h"

namespace keel::gguf {

struct Pipeline {
  bool is_byte_level = true;  // or else in SentencePiece's style
  std::string name = "default";
  bool adds_space = false;      // before the text
  bool cuts_at_spaces = false;  // which llama.cpp does not, in SentencePiece's style
  bool is_gemmas = false;       // llama.cpp can then follow the merges themselves, within each line
};

// `components` are those of a tokenizer.json that Keel has loaded. Refuses a pipeline that llama.cpp lacks,
// and warns where its nearest one differs on some text.
Pipeline recognise_pipeline(const Json& components, bool has_merges, const Path& file);

}  // namespace keel::gguf
