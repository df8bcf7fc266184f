#include "run/peft_file.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "model/adapter_table.h"
#include "run/adapter.h"

namespace keel {
namespace {

Path weights_file(const Path& folder) {
  if (!fs::exists(folder / kAdapterWeights) && fs::exists(folder / "adapter_model.bin")) {
    refuse("{} has adapter_model.bin, a pickle; load it in PEFT and call save_pretrained() to get {}", folder,
           kAdapterWeights);
  }
  return folder / kAdapterWeights;
}

}  // namespace

PeftFile::PeftFile(const Path& folder, const HubNames& names) : file_(weights_file(folder)) {
  for (const auto& [stored_name, tensor] : file_.tensors()) {
    if (!stored_name.starts_with(kPeftPrefix))
      refuse("{}: {} is not named as PEFT names tensors; save the adapter with save_pretrained()", path(),
             stored_name);
    if (!find_dtype(tensor.dtype))
      refuse("{}: {} is stored as {}; Keel reads F32, F16 and BF16", path(), stored_name, tensor.dtype);
    std::string name = stored_name.substr(kPeftPrefix.size());
    // The frozen copy of a module that was trained in full.
    if (name.find(".original_module.") != std::string::npos) continue;
    for (const std::string_view wrapper :
         {".token_adapter.base_layer.", ".base_layer.", ".modules_to_save."}) {
      if (const size_t at = name.find(wrapper); at != std::string::npos)
        name.replace(at, wrapper.size(), ".");
    }
    tensors_[names.loaded(name)] = &tensor;
  }
}

const StoredTensor* PeftFile::find(std::string_view name) const {
  if (name.starts_with(kPeftPrefix)) name.remove_prefix(kPeftPrefix.size());
  const auto found = tensors_.find(std::string(name));
  return found == tensors_.end() ? nullptr : found->second;
}

void PeftFile::read(const HubPlace& place, const Box& box, float* out) const {
  const StoredTensor* tensor = find(place.name);
  if (tensor == nullptr) refuse("{} lacks {}; use the adapter as it was saved", path(), place.name);
  if (!read_hub_box(file_, *tensor, place, box, out))
    refuse("{}: {} holds NaN or infinite numbers; use an undamaged copy of the adapter", path(), place.name);
}

std::vector<int64_t> peft_token_ids(const Json& config, const Path& file, const ModelSpec& spec,
                                    bool of_head) {
  const Json indices = config.value("trainable_token_indices", Json());
  Json ids = of_head || indices.is_object() ? Json() : indices;
  if (indices.is_object()) {
    const std::string module = of_head ? spec.names.head : embedding_module(spec);
    for (const auto& [ending, listed] : indices.items()) {
      for (const std::string& name : peft_module_names(module)) {
        if (name.ends_with(ending)) ids = listed;
      }
    }
  }
  if (ids.is_null()) return {};
  const auto is_id = [](const Json& id) { return id.is_number_unsigned() && id < (1 << 26); };
  if (!ids.is_array() || !std::ranges::all_of(ids, is_id))
    refuse("{}: trainable_token_indices must list token ids; use the file as PEFT saved it", file);
  return ids;
}

std::unique_ptr<WeightSource> open_peft_weights(const Path& folder, const ModelSpec& spec,
                                                const SharedWeights& base) {
  const auto file = std::make_shared<const PeftFile>(folder, spec.names);
  const Json config = read_json_object(folder / kAdapterConfig);
  // By the name of a part of tokens: the table that they belong to, and the ids of the stored rows.
  std::map<std::string, std::pair<Part, std::vector<int64_t>>> tables;
  for (const Part& part : all_parts(without_adapter(spec))) {
    if (part.row_sharding != Sharding::kVocabulary || part.columns == 1) continue;
    tables[stem_of(part.name) + ".tokens"] = {
        part, peft_token_ids(config, folder / kAdapterConfig, spec, part.name == "head.weight")};
  }
  return make_weights([=, adapter = spec.adapter](const Part& part, const Box& box, float* out) {
    if (part.row_sharding != Sharding::kTokens)
      return file->find(part.hub.name) != nullptr ? file->read(part.hub, box, out)
                                                  : base->read(part, box, out);
    const auto& [table, ids] = tables.at(part.name);
    for (int64_t row = 0; row < box.rows; ++row, out += box.columns) {
      const int64_t id = adapter.value().tokens[box.first_row + row];
      if (const auto stored = std::ranges::find(ids, id); stored != ids.end()) {
        file->read(part.hub, {stored - ids.begin(), 1, box.first_column, box.columns}, out);
      } else {
        base->read(table, {id, 1, box.first_column, box.columns}, out);
      }
    }
  });
}

}  // namespace keel
