#include "model/weights/hub_files.h"

#include "base/error.h"
#include "base/shell.h"

namespace keel {
namespace {

[[noreturn]] void refuse_without_weights(const Path& folder) {
  if (fs::exists(folder / "pytorch_model.bin") || fs::exists(folder / "pytorch_model.bin.index.json")) {
    refuse(
        "{} has only pytorch_model.bin, a pickle that Keel does not open. Convert it with:\n"
        "  python -c 'import sys, transformers as t; t.AutoModelForCausalLM.from_pretrained(sys.argv[1], "
        "dtype=\"auto\").save_pretrained(sys.argv[1])' {}",
        folder, shell_word(folder.native()));
  }
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors") {
      refuse("{} has {} but neither {} nor {}; fetch the missing one, or rename a whole model's file", folder,
             entry.path().filename(), kWeightsFile, kWeightsIndexFile);
    }
  }
  refuse(
      "{} has no weights: neither {} nor {}. Fetch them, or set model.init = \"random\" in a recipe to "
      "train from scratch",
      folder, kWeightsFile, kWeightsIndexFile);
}

}  // namespace

std::vector<SafetensorsFile> open_hub_files(const Path& folder) {
  std::vector<SafetensorsFile> files;
  // With both, transformers takes the single file too.
  if (fs::exists(folder / kWeightsFile)) {
    files.emplace_back(folder / kWeightsFile);
    return files;
  }
  const Path index = folder / kWeightsIndexFile;
  if (!fs::exists(index)) refuse_without_weights(folder);
  for (const std::string& name : listed_shards(index)) {
    if (!fs::exists(folder / name))
      refuse("{} lists {}, which is missing; download or copy it again", index, name);
    files.emplace_back(folder / name);
  }
  return files;
}

}  // namespace keel
