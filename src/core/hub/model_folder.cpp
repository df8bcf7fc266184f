#include "core/hub/model_folder.h"

#include <array>

#include "core/base/error.h"

namespace keel {

ModelFolder fetch_model(const std::string& name, ModelFiles /*files*/, const Path& base,
                        const std::string& /*revision*/) {
  const Path folder = base / name;
  if (name.empty() || !fs::is_directory(folder)) refuse("{}: no such folder; check the path", folder);
  return {.path = fs::canonical(folder)};
}

std::vector<std::string> companion_files(const Path& folder) {
  constexpr std::array kNames = {"added_tokens.json",
                                 "chat_template.jinja",
                                 "chat_template.json",
                                 "generation_config.json",
                                 "merges.txt",
                                 "special_tokens_map.json",
                                 "tokenizer.json",
                                 "tokenizer.model",
                                 "tokenizer_config.json",
                                 "vocab.json"};
  std::vector<std::string> names;
  for (const char* name : kNames) {
    if (fs::is_regular_file(folder / name)) names.emplace_back(name);
  }
  return names;
}

}  // namespace keel
