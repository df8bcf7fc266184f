// transformers 5 builds some families' pipelines from code, whatever tokenizer.json says.
#pragma once

#include "base/json_fwd.h"
#include "base/path.h"

namespace keel {

// Whether transformers 5 gives the type Qwen 3.5's class, whichever the settings name, unless they have an
// auto_map.
bool is_forced_to_qwen3_5(const std::string& model_type);

// Warns if AutoTokenizer would give the model in `folder` another normalizer or pre-tokenizer than those of
// `components`. Keel keeps to the file, as its exports do.
void check_tokenizer_class(const Path& folder, const Json& components);

}  // namespace keel
