// The safetensors files of a Hugging Face folder, one or sharded, as a source of weights.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/shell.h"
#include "model/hub/needed_files.h"
#include "model/weights/carried_tensors.h"
#include "model/weights/weight_source.h"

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

std::vector<SafetensorsFile> open_hub_files(const Path& folder) {
  if (!has_weights(folder)) refuse_without_weights(folder);
  std::vector<SafetensorsFile> files;
  for (const std::string& name : weight_files(folder)) {
    if (!fs::exists(folder / name))
      refuse("{} lists {}, which is missing; download or copy it again", folder / kWeightsIndexFile, name);
    files.emplace_back(folder / name);
  }
  return files;
}

// Older versions of transformers saved these constants beside the weights.
bool is_constant(std::string_view name) {
  return name.ends_with(".inv_freq") || name.ends_with(".attn.bias") || name.ends_with(".attention.bias") ||
         name.ends_with(".masked_bias");
}

class HubWeights : public WeightSource {
 public:
  HubWeights(const Path& folder, const ModelSpec& spec) : folder_(folder), files_(open_hub_files(folder)) {
    const std::string head = spec.names.head + ".weight";
    for (const SafetensorsFile& file : files_) {
      for (const auto& [name, tensor] : file.tensors()) {
        const auto [other, added] = found_.emplace(spec.names.loaded(name), Found{&file, &tensor, name});
        if (!added) {
          refuse("{}: {} is also in {}; keep only the files of one model in the folder", file.file().path(),
                 name, other->second.file->file().path());
        }
      }
    }
    embedding_ = spec.names.prefix + spec.names.embedding + ".weight";
    // Of two tied tensors, safetensors' own writer may keep either.
    if (spec.tied && found_.contains(head)) found_.emplace(embedding_, found_.at(head));
  }

  void check(const ModelSpec& spec) const {
    const std::vector<Part> parts = all_parts(spec);
    std::set<std::string> expected;
    for (const Part& part : parts) {
      check_tensor(part.hub.name, part.hub.shape);
      expected.insert(part.hub.name);
    }
    if (const std::string head = spec.names.head + ".weight"; spec.tied && found_.contains(head)) {
      check_tensor(head, parts.front().hub.shape);
      check_equal(found_.at(head), parts.front());
      expected.insert(head);
    }
    for (const auto& [name, found] : found_) {
      if (expected.contains(name) || is_constant(name) || is_carried(spec, name)) continue;
      if (name.starts_with(spec.names.prefix + spec.names.blocks + ".") ||
          name == spec.names.head + ".bias") {
        refuse(
            "{} holds {}, which the model in config.json does not have; use the config.json saved with these "
            "weights",
            found.file->file().path(), found.name);
      }
      warn("{} holds {}, which is no part of a language model and is left out", found.file->file().path(),
           found.name);
    }
  }

  DType dtype() const { return find_dtype(find(embedding_).tensor->dtype).value_or(DType::kFloat32); }

  void read(const Part& part, const Box& box, float* out) const override {
    const Found& found = find(part.hub.name);
    if (!read_hub_box(*found.file, *found.tensor, part.hub, box, out)) {
      refuse("{}: {} holds NaN or infinite numbers; use an undamaged copy of the model",
             found.file->file().path(), found.name);
    }
  }

 private:
  struct Found {
    const SafetensorsFile* file;
    const StoredTensor* tensor;
    std::string name;  // as stored
  };

  const Found& find(const std::string& name) const {
    const auto found = found_.find(name);
    if (found == found_.end()) {
      refuse(
          "{}: the tensor {} is missing from its safetensors files, though config.json calls for it; "
          "download the model again, or use the config.json saved with these weights{}",
          folder_, name,
          name == "lm_head.weight" ? ". If the embedding is the head, set tie_word_embeddings to true there"
                                   : "");
    }
    return found->second;
  }

  void check_tensor(const std::string& name, const std::vector<int64_t>& shape) const {
    const Found& found = find(name);
    if (!find_dtype(found.tensor->dtype)) {
      refuse("{}: {} is stored as {}; Keel reads F32, F16 and BF16, so use the unquantized model",
             found.file->file().path(), found.name, found.tensor->dtype);
    }
    if (found.tensor->shape != shape) {
      refuse(
          "{}: {} has shape {}, but config.json calls for {}; use the config.json saved with these weights",
          found.file->file().path(), found.name, format_shape(found.tensor->shape), format_shape(shape));
    }
  }

  void check_equal(const Found& head, const Part& embedding) const {
    for (const Box& box : row_blocks(embedding, 0, embedding.rows)) {
      std::vector<float> stored(box.size());
      head.file->read(*head.tensor, box, stored.data(), box.columns);
      if (stored != read_box(embedding, box)) {
        refuse(
            "{}: {} differs from the embedding, but config.json ties them; set tie_word_embeddings to false "
            "there",
            head.file->file().path(), head.name);
      }
    }
  }

  Path folder_;
  std::vector<SafetensorsFile> files_;
  std::map<std::string, Found> found_;  // by the name with the family's prefix
  std::string embedding_;
};

}  // namespace

bool read_hub_box(const SafetensorsFile& file, const StoredTensor& tensor, const HubPlace& place,
                  const Box& box, float* out) {
  const int64_t first_row = place.first_row + box.first_row;
  if (place.turn_rows > 0) {
    for (int64_t row = box.first_row, rows = 0; row < box.first_row + box.rows; row += rows) {
      rows = std::min(place.turn_rows - row % place.turn_rows, box.first_row + box.rows - row);
      const int64_t stored_row =
          place.first_row + row / place.turn_rows * place.period + row % place.turn_rows;
      file.read(tensor, {stored_row, rows, box.first_column, box.columns},
                out + (row - box.first_row) * box.columns, box.columns);
    }
  } else if (place.transposed) {
    std::vector<float> stored(box.size());
    file.read(tensor, {box.first_column, box.columns, first_row, box.rows}, stored.data(), box.rows);
    transpose(stored.data(), box.columns, box.rows, out, box.columns);
  } else {
    file.read(tensor, {first_row, box.rows, box.first_column, box.columns}, out, box.columns);
  }
  // Counted, not searched, so that the loop is vectorised.
  return std::count_if(out, out + box.size(), [](float number) { return !std::isfinite(number); }) == 0;
}

std::unique_ptr<WeightSource> open_hub_weights(const Path& folder, const ModelSpec& spec) {
  auto weights = std::make_unique<HubWeights>(folder, spec);
  weights->check(spec);
  return weights;
}

DType hub_weights_dtype(const Path& folder, const ModelSpec& spec) {
  return HubWeights(folder, spec).dtype();
}

}  // namespace keel
