// Knows a model by all of its numbers.
#include <algorithm>

#include "base/hash.h"
#include "base/parallel_for.h"
#include "base/system.h"
#include "data/file_group.h"
#include "run/checkpoint.h"
#include "run/model_source.h"

namespace keel {
namespace {

std::vector<Path> files_in(const Path& folder, bool (*is_wanted)(const std::string& name)) {
  std::vector<Path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file() && is_wanted(entry.path().filename())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

std::string hash_part(const WeightSource& weights, const Part& part) {
  ContentHasher hasher;
  for (const Box& box : row_blocks(part, 0, part.rows)) {
    const std::vector<float> numbers = weights.read_box(part, box);
    hasher.add({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)});
  }
  return hasher.finish();
}

std::string hash_folder(const Path& folder) {
  FileGroup files = one_group(files_in(folder, [](const std::string& name) {
    return name == "config.json" || name.find(".safetensors") != name.npos;
  }));
  identify(files, cache_folder() / "data", [&](const std::vector<Path>& /*files*/) {
    const ModelSpec spec = load_model_spec(folder);
    const std::unique_ptr<WeightSource> weights = open_hub_weights(folder, spec);
    const std::vector<Part> parts = all_parts(spec);
    std::vector<std::string> hashes(parts.size());
    parallel_for(parts.size(), available_processors(), "checking the model",
                 [&](size_t i) { hashes[i] = hash_part(*weights, parts[i]); });
    return content_hash(json_line(hashes));
  });
  return files.content;
}

}  // namespace

std::string weights_checksum(const ModelSource& source) {
  if (!source.base && !source.checkpoint && !source.random_seed) return hash_folder(source.folder);
  std::string parts = source.base ? weights_checksum(*source.base) : "";
  if (source.checkpoint) {
    parts += Checkpoint(*source.checkpoint).checksum();
  } else if (source.peft_folder) {
    for (const Path& file :
         files_in(*source.peft_folder, [](const std::string& name) { return name.starts_with("adapter_"); }))
      parts += file_content_hash(file);
  }
  return content_hash(parts);
}

}  // namespace keel
