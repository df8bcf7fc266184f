// transformers 5 builds some families' pipelines from code, whatever tokenizer.json says.
#pragma once

#include "base/json_fwd.h"
#include "base/path.h"

namespace keel {

// Warns if AutoTokenizer would give the model in `folder` another normalizer or pre-tokenizer than those of
// `components`. Keel keeps to the file, as its exports do.
void check_tokenizer_class(const Path& folder, const Json& components);

}  // namespace keel
