// The safetensors files of a Hugging Face folder, one or sharded, as a source of weights.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/shell.h"
#include "base/strings.h"
#include "model/adapter_table.h"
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

[[noreturn]] void refuse_surplus(const Path& place, const std::string& name) {
  refuse(
      "{} holds {}, which the model in config.json does not have; use the config.json saved with these "
      "weights",
      place, name);
}

std::vector<Path> hub_files(const Path& folder) {
  if (!has_weights(folder)) refuse_without_weights(folder);
  std::vector<Path> files;
  for (const std::string& name : weight_files(folder)) {
    if (!fs::exists(files.emplace_back(folder / name)))
      refuse("{} lists {}, which is missing; download or copy it again", folder / kWeightsIndexFile, name);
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
  HubWeights(const Path& folder, const ModelSpec& spec) : folder_(folder) {
    const std::string head = spec.names.head + ".weight";
    for (const HubTensor& tensor : open_hub_tensors(hub_files(folder), spec.quantization)) {
      if (const auto [other, added] = found_.emplace(spec.names.loaded(tensor.name), tensor); !added) {
        refuse("{}: {} is also in {}; keep only the files of one model in the folder", tensor.path(),
               tensor.name, other->second.path());
      }
    }
    if (spec.experts() != nullptr) find_form(spec);
    embedding_ = spec.names.prefix + spec.names.embedding + ".weight";
    // Of two tied tensors, safetensors' own writer may keep either.
    if (spec.tied && found_.contains(head)) found_.emplace(embedding_, found_.at(head));
  }

  void check(const ModelSpec& spec) const {
    const std::vector<Part> parts = all_parts(spec);
    std::set<std::string> expected;
    for (const Part& part : parts) {
      for (StoredRows stored; stored.rows.end() < part.rows;) {
        stored = locate(part, stored.rows.end());
        check_tensor(stored.place.name, stored.place.shape);
        expected.insert(stored.place.name);
      }
    }
    if (const std::string head = spec.names.head + ".weight"; spec.tied && found_.contains(head)) {
      check_tensor(head, parts.front().hub.shape);
      check_equal(found_.at(head), parts.front());
      expected.insert(head);
    }
    for (const std::string& unused : spec.names.unused) {
      // A layer for multi-token prediction is a block with one more matrix.
      const std::string module = spec.names.prefix + unused;
      if (found_.contains(module + ".self_attn.o_proj.weight") &&
          !found_.contains(module + ".eh_proj.weight"))
        refuse_surplus(folder_, module);
    }
    for (const auto& [name, found] : found_) {
      if (expected.contains(name) || is_constant(name) || is_carried(spec, name)) continue;
      if (name.starts_with(spec.names.prefix + spec.names.blocks + ".") ||
          name == spec.names.head + ".bias") {
        refuse_surplus(found.path(), found.name);
      }
      warn("{} holds {}, which is no part of a language model and is left out", found.path(), found.name);
    }
  }

  DType dtype() const { return find_dtype(find(embedding_).numbers.stored.dtype).value_or(DType::kFloat32); }
  const StoredForm& form() const { return form_; }

  void read(const Part& part, const Box& box, float* out) const override {
    for (int64_t row = box.first_row, rows = 0; row < box.first_row + box.rows; row += rows) {
      const StoredRows stored = locate(part, row);
      rows = std::min(stored.rows.end(), box.first_row + box.rows) - row;
      const HubTensor& tensor = find(stored.place.name);
      if (!read_hub_box(tensor, part, stored.place,
                        {row - stored.rows.first, rows, box.first_column, box.columns},
                        out + (row - box.first_row) * box.columns))
        refuse("{}: {} holds NaN or infinite numbers; use an undamaged copy of the model", tensor.path(),
               tensor.name);
    }
  }

 private:
  // By the first block with experts.
  void find_form(const ModelSpec& spec) {
    const int64_t block = std::ranges::find_if(spec.blocks, &BlockSpec::experts) - spec.blocks.begin();
    for (const Parameter& parameter : layer_parameters(without_adapter(spec), block + 1)) {
      const Part& part = parameter.parts.front();
      if (part.hub.experts == 0 || !parameter.is_matrix) continue;
      if (!found_.contains(part.hub.name)) form_.separate_experts = true;
      const HubTensor& tensor = find(stored_rows(part, form_, 0).place.name);
      for (const auto& [older, now] : spec.names.renamed) form_.older_names |= contains(tensor.name, older);
      // Of the two stacks, at least one is not square.
      if (!tensor.is_mxfp4() && tensor.shape != part.hub.shape &&
          tensor.shape == stored_rows(part, {.transposed_experts = true}, 0).place.shape)
        form_.transposed_experts = true;
    }
  }

  StoredRows locate(const Part& part, int64_t row) const {
    StoredRows stored = stored_rows(part, form_, row);
    // MXFP4's blocks always run along the inputs.
    if (stored.place.transposed && part.hub.experts > 0 && find(stored.place.name).is_mxfp4())
      return stored_rows(part, {.transposed_experts = true}, row);
    return stored;
  }

  const HubTensor& find(const std::string& name) const {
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
    const HubTensor& found = find(name);
    if (!found.is_quantized() && !find_dtype(found.numbers.stored.dtype)) {
      refuse(
          "{}: {} is stored as {}; Keel reads F32, F16 and BF16, and fp8 or MXFP4 where config.json has "
          "their "
          "quantization_config, so use the unquantized model",
          found.path(), found.name, found.numbers.stored.dtype);
    }
    if (found.shape != shape) {
      refuse(
          "{}: {} has shape {}, but config.json calls for {}; use the config.json saved with these weights",
          found.path(), found.name, format_shape(found.shape), format_shape(shape));
    }
  }

  void check_equal(const HubTensor& head, const Part& embedding) const {
    for (const Box& box : row_blocks(embedding, 0, embedding.rows)) {
      std::vector<float> stored(box.size());
      head.read(box.columns, box, stored.data());
      if (stored != read_box(embedding, box)) {
        refuse(
            "{}: {} differs from the embedding, but config.json ties them; set tie_word_embeddings to false "
            "there",
            head.path(), head.name);
      }
    }
  }

  Path folder_;
  StoredForm form_;
  std::map<std::string, HubTensor> found_;  // by the name with the family's prefix
  std::string embedding_;
};

}  // namespace

std::unique_ptr<WeightSource> open_hub_weights(const Path& folder, const ModelSpec& spec) {
  auto weights = std::make_unique<HubWeights>(folder, spec);
  weights->check(spec);
  return weights;
}

DType hub_weights_dtype(const Path& folder, const ModelSpec& spec) {
  return spec.quantization ? DType::kBfloat16 : HubWeights(folder, spec).dtype();
}

StoredForm hub_weights_form(const Path& folder, const ModelSpec& spec) {
  return HubWeights(folder, spec).form();
}

}  // namespace keel
