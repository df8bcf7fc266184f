// The ids that end a text. A model's folder names them in up to four files, and config.json often keeps the
// default of its architecture, or the id in a tokenizer that has since been replaced.
#pragma once

#include <optional>
#include <vector>

#include "base/json_fwd.h"
#include "text/tokenizer/tokenizer.h"

namespace keel {

// Whether the token is spelt like "</s>", "<|endoftext|>" or "[EOS]".
bool is_spelt_like_an_end(const Tokenizer& tokenizer, TokenId id);

// eos_token_id in generation_config.json, without the stale ones. find_eos_ids() gives those of config.json.
std::vector<TokenId> find_generation_eos_ids(const Path& folder, const Tokenizer& tokenizer);

// Corrects generation_config.json in `folder`, and `config`, which is to be its config.json, so that other
// programs stop where Keel does. `chosen` comes first in both. What is right already is left as it is.
void write_eos_ids(const Path& folder, const Tokenizer& tokenizer, Json& config,
                   std::optional<TokenId> chosen = std::nullopt);

}  // namespace keel
