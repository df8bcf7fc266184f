// A line that names a file of a checkpoint or an adapter, and then that file. The model must be refused, or
// its weights can be read.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/file.h"
#include "run/model_source.h"
#include "support/fuzzer.h"
#include "support/scratch_folder.h"

namespace keel {
namespace {

const Path kFixtures = KEEL_FIXTURES;

struct Models : ScratchFolder {
  Models() {
    for (const char* name : {"tiny-llama", "lora-v1"})
      fs::copy(kFixtures / name, path() / name, fs::copy_options::recursive);
    // A base's name must not get the hub asked.
    setenv("HF_HUB_OFFLINE", "1", 1);
    for (const char* name : {"HF_HUB_CACHE", "KEEL_CACHE"}) setenv(name, (path() / "cache").c_str(), 1);
  }
};

}  // namespace

void fuzz(std::string_view input) {
  static const Models models;
  constexpr std::array<std::string_view, 5> kFiles = {
      "lora.json", "run.json", "checkpoints/step-00000002/manifest.json",
      "checkpoints/step-00000002/weight-00000.safetensors", "adapter/adapter_config.json"};
  const size_t end = input.find('\n');
  const std::string_view chosen = input.substr(0, end);
  if (std::ranges::count(kFiles, chosen) == 0) return;
  for (const std::string_view name : kFiles) {
    const Path file = Path("lora-v1/run") / name;
    models.write(file, name == chosen ? input.substr(end + 1) : read_file(kFixtures / file));
  }
  const std::string model = chosen.starts_with("adapter") ? "lora-v1/run/adapter" : "lora-v1/run@2";
  const ModelSource source = open_model(model, ModelFiles::kWeights, models.path());
  const ModelSpec spec = load_model_spec(source.folder);
  verify_weights(source, spec, 1);
  weights_fingerprint(*open_weights(source, spec), spec);
}

}  // namespace keel
