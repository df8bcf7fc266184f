// Finds the files of a model that is named by a folder or by its name on the Hugging Face hub.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/path.h"

namespace keel {

// How much of a model is needed; each level includes the ones before it.
enum class ModelFiles : uint8_t {
  kConfig,     // config.json
  kTokenizer,  // and the tokenizer's files and generation_config.json
  kWeights,    // and the safetensors files
};

struct NeededFiles {
  NeededFiles(ModelFiles level, bool or_adapter = false) : files(level), takes_adapter(or_adapter) {}

  ModelFiles files;
  bool takes_adapter;  // if the repository has one, in place of its model
};

struct ModelFolder {
  Path path;             // absolute
  std::string hub_name;  // empty for a local folder
  std::string revision;  // the hub's commit; empty for a local folder
};

// The hub could not be reached and the cache lacks the files.
class HubUnreachable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// `name` is a folder, relative to `base`, if one exists there; otherwise a hub name, whose files are brought
// into the standard cache. `revision` is a branch, a tag or a commit, and empty for the default branch. A
// file that a folder lacks is left for its reader to report. A hub model that lacks one is refused here,
// before its weights are downloaded.
ModelFolder fetch_model(const std::string& name, NeededFiles files, const Path& base = ".",
                        const std::string& revision = {});

// The names of the files in `folder` that go with a model unchanged: the tokenizer's, chat templates and
// generation_config.json. A name may start with a subfolder.
std::vector<std::string> companion_files(const Path& folder);

}  // namespace keel
