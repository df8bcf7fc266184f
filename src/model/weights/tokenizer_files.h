// Makes an export's small files say what Keel trained with. transformers does not simply load tokenizer.json:
// a model's own tokenizer class replaces parts of the pipeline, each version in its own way.
#pragma once

#include "base/json_fwd.h"
#include "base/path.h"

namespace keel {

// Edits the files in `folder`, and `config`, which is to replace the config.json there, so that AutoTokenizer
// gives Keel's ids in transformers 4 and 5, and generation ends at the EOS that ended the documents.
void pin_tokenizer(const Path& folder, Json& config);

}  // namespace keel
