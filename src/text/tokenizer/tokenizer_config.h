// What the files beside tokenizer.json say of its tokens, read as transformers 5 reads them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "text/tokenizer/added_tokens.h"

namespace keel {

// The tokens that tokenizer_config.json, special_tokens_map.json and added_tokens.json add after those that
// tokenizer.json has `listed`, in order. One may repeat a listed token with other flags. An id is what the
// file claims, or kNoToken.
std::vector<AddedToken> read_config_tokens(const Path& folder, const std::vector<AddedToken>& listed);
// Refuses a tokenizer_config.json that asks for another pre-tokenizer than that of `components`.
void check_prefix_space(const Path& folder, const Json& components);
// The token that those files call `key`, such as "eos_token".
std::optional<std::string> read_named_token(const Path& folder, const std::string& key);
// The object in a JSON file, or an empty one if there is no such file.
Json read_optional_object(const Path& file);
// The value of `key` in a JSON file, or else in its text_config; null if the file or the key is not there.
Json read_setting(const Path& file, const std::string& key);

// The content and the flags of a token, as tokenizer.json and tokenizer_config.json list them.
Json token_entry(const AddedToken& token);

}  // namespace keel
