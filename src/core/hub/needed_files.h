// Which of a hub model's files Keel needs, and what it says when one is lacking.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/hub/model_folder.h"

namespace keel {

inline constexpr const char* kHubConfig = "config.json";
inline constexpr const char* kHubTokenizer = "tokenizer.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr std::array kCompanionFiles = {"added_tokens.json",
                                               "chat_template.jinja",
                                               "chat_template.json",
                                               "generation_config.json",
                                               "merges.txt",
                                               "special_tokens_map.json",
                                               kHubTokenizer,
                                               "tokenizer.model",
                                               "tokenizer_config.json",
                                               "vocab.json"};

// The files other than weights that are fetched if the model has them.
std::vector<std::string> small_files(ModelFiles files);
// The names of the files that a model.safetensors.index.json lists, which lie beside it.
std::vector<std::string> listed_shards(const Path& index);
// The files that hold the weights: those that a cached index names, unless the weights are cached as one.
std::vector<std::string> weight_files(const Path& snapshot);
// The first file that cannot be done without and is not in `snapshot`.
std::optional<std::string> first_lacking_file(const Path& snapshot, ModelFiles files);
// Files in older formats from which transformers can make `file`.
std::vector<std::string> older_forms(const std::string& file);
// Refuses a model that has no `file`; if it has an `older_form`, with the command that converts it.
[[noreturn]] void refuse_lacking(const std::string& hub_name, const std::string& commit,
                                 const std::string& file, const std::optional<std::string>& older_form);

}  // namespace keel
