// Where a model's folder keeps its chat templates, and the special tokens that they are told.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "base/path.h"
#include "text/tokenizer/tokenizer.h"

namespace keel {

inline constexpr const char* kTemplateFile = "chat_template.jinja";
inline constexpr const char* kOtherTemplatesFolder = "additional_chat_templates";
// The JSON files that may have a "chat_template", in the order that counts. The tokenizer's is followed by
// those of a multimodal model's processor.
inline constexpr std::array kTemplateConfigs = {"tokenizer_config.json", "processor_config.json",
                                                "chat_template.json"};
inline constexpr const char* kDefaultTemplate = "default";
// What a recipe calls the bundled template.
inline constexpr std::string_view kPlainTemplate = "plain";

struct TemplateText {
  std::string source;
  std::string place;  // for messages
};
using NamedTemplates = std::map<std::string, TemplateText>;

// Empty if the model has none; else it has kDefaultTemplate.
NamedTemplates read_templates(const Path& folder);
// A template as a person saved it: without a byte-order mark, in UTF-8 and with LF.
TemplateText read_template_file(const Path& file);

// "bos_token", "eos_token" and the like, as transformers gives them to a template. The two that the files may
// leave unnamed are then the token that the tokenizer puts before a text, and the model's EOS.
Json read_special_tokens(const Path& folder, const Tokenizer& tokenizer);

// The bundled template, which needs no token but EOS, as it suits this tokenizer.
std::string plain_template(const Json& special_tokens, const Tokenizer& tokenizer);

// The ids of a short text with nothing added.
std::vector<TokenId> bare_ids(const Tokenizer& tokenizer, std::string_view text);
// Whether `token` is encoded as one id even between letters.
bool stays_whole(const Tokenizer& tokenizer, const std::string& token);
// The id that the tokenizer puts before any text, if it does.
std::optional<TokenId> added_bos_id(const Tokenizer& tokenizer);

}  // namespace keel
