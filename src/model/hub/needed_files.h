// Which of a hub model's files Keel needs, and what it says when one is lacking.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/hub/model_folder.h"

namespace keel {

inline constexpr const char* kHubConfig = "config.json";
inline constexpr const char* kHubTokenizer = "tokenizer.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr const char* kAdapterWeights = "adapter_model.safetensors";
inline constexpr const char* kCardFile = "README.md";
inline constexpr std::array kCompanionFiles = {"added_tokens.json",
                                               "chat_template.jinja",
                                               "chat_template.json",
                                               "generation_config.json",
                                               "merges.txt",
                                               "preprocessor_config.json",
                                               "processor_config.json",
                                               "special_tokens_map.json",
                                               kHubTokenizer,
                                               "tokenizer.model",
                                               "tokenizer_config.json",
                                               "video_preprocessor_config.json",
                                               "vocab.json"};

// The files other than weights that are fetched if the model has them.
std::vector<std::string> small_files(NeededFiles needed);
inline bool is_adapter(const Path& snapshot, NeededFiles needed) {
  return needed.takes_adapter && fs::exists(snapshot / kAdapterConfig);
}
// Whether the folder has the safetensors of a whole model.
inline bool has_weights(const Path& folder) {
  return fs::exists(folder / kWeightsFile) || fs::exists(folder / kWeightsIndexFile);
}
// The files that hold the weights: those that an index names, unless there is a single file, which
// transformers also prefers.
std::vector<std::string> weight_files(const Path& snapshot);
// The first file that cannot be done without and is not in `snapshot`.
std::optional<std::string> first_lacking_file(const Path& snapshot, NeededFiles needed);
// Refuses a model that lacks `file` if it `has` an older form of it, with the command that converts that.
void refuse_older_form(const std::string& hub_name, const std::string& commit, const std::string& file,
                       const std::function<bool(const std::string&)>& has);

}  // namespace keel
