#include "model/weights/export.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/signals.h"
#include "base/staged_folder.h"
#include "model/config_edits.h"
#include "model/hub/needed_files.h"
#include "model/weights/rounding.h"
#include "model/weights/tokenizer_files.h"

namespace keel {
namespace {

// One stored tensor, which is made of some rows of these parts, in order, or else is carried.
struct ExportedTensor {
  TensorHeading heading;
  std::vector<Part> parts;
  const CarriedTensor* carried = nullptr;
  StoredRows stored;  // of the first part
};

std::vector<ExportedTensor> stored_tensors(const std::vector<Part>& parts, DType dtype,
                                           const CarriedTensors& carried = {}, const StoredForm& form = {}) {
  std::vector<ExportedTensor> tensors;
  for (const Part& part : parts) {
    if (part.hub.first_row > 0) tensors.back().parts.push_back(part);
    for (StoredRows stored; part.hub.first_row == 0 && stored.rows.end() < part.rows;) {
      stored = stored_rows(part, form, stored.rows.end());
      tensors.push_back(
          {tensor_heading(stored.place.name, stored.place.shape, part.hub.is_fp32 ? DType::kFloat32 : dtype),
           {part},
           nullptr,
           stored});
    }
  }
  for (const CarriedTensor& tensor : carried) tensors.push_back({tensor.heading, {}, &tensor});
  return tensors;
}

std::vector<std::vector<ExportedTensor>> plan_shards(const std::vector<ExportedTensor>& tensors,
                                                     int64_t shard_bytes) {
  std::vector<std::vector<ExportedTensor>> shards(1);
  int64_t filled_bytes = 0;
  for (const ExportedTensor& tensor : tensors) {
    if (filled_bytes > 0 && filled_bytes + tensor.heading.bytes > shard_bytes) {
      shards.emplace_back();
      filled_bytes = 0;
    }
    shards.back().push_back(tensor);
    filled_bytes += tensor.heading.bytes;
  }
  return shards;
}

// A wrapped model keeps the spelling that goes with its tower's.
void use_stored_names(const ModelSpec& spec, const CarriedTensors& carried,
                      std::vector<ExportedTensor>& tensors) {
  const auto is_at_the_top = [](const CarriedTensor& tensor) {
    return tensor.heading.name.starts_with("vision_tower.") || tensor.heading.name.starts_with("visual.");
  };
  const HubNames& names = spec.names;
  if (spec.is_wrapped() && std::ranges::none_of(carried, is_at_the_top)) return;
  for (ExportedTensor& tensor : tensors) {
    if (tensor.carried != nullptr) continue;
    if (tensor.parts.front().name == "head.weight") {
      if (!names.stored_head.empty()) tensor.heading.name = names.stored_head + ".weight";
    } else if (spec.is_wrapped() && !names.stored_prefix.empty()) {
      tensor.heading.name.replace(0, names.prefix.size(), names.stored_prefix);
    }
  }
}

// Holds a few megabytes at a time, so that a model of any size can be written from a login node.
class TensorWriter {
 public:
  TensorWriter(const WeightSource& weights, int64_t total) : weights_(weights), total_(total) {}

  void write_file(std::vector<ExportedTensor> tensors, const Path& path) {
    // With the widest numbers first, each tensor is aligned for readers that map the file.
    std::ranges::stable_sort(tensors, std::greater(), [](const ExportedTensor& tensor) {
      return tensor.heading.bytes / std::max<int64_t>(shape_size(tensor.heading.shape), 1);
    });
    std::vector<TensorHeading> headings;
    for (const ExportedTensor& tensor : tensors) headings.push_back(tensor.heading);
    AtomicFile file(path);
    file.write(safetensors_header(headings));
    for (const ExportedTensor& tensor : tensors) {
      if (tensor.carried != nullptr) {
        tensor.carried->copy_to(file);
      } else {
        dtype_ = find_dtype(tensor.heading.dtype).value_or(DType::kFloat32);
        tensor.parts.front().hub.experts > 0 ? write_experts(tensor.parts.front(), tensor.stored, file)
                                             : write(tensor.parts, file);
      }
    }
    file.commit();
  }

 private:
  void write(const std::vector<Part>& tensor, AtomicFile& file) {
    const HubPlace& hub = tensor.front().hub;
    if (hub.transposed) {
      // A stored row takes a column of every part, so the tensor is turned whole.
      std::vector<float> turned(shape_size(hub.shape));
      for (const Part& part : tensor) {
        transpose(read(part, whole(part)).data(), part.rows, part.columns, &turned[part.hub.first_row],
                  hub.shape[1]);
      }
      append(hub.name, turned, file);
      return;
    }
    const int64_t turn_rows = hub.turn_rows > 0 ? hub.turn_rows : INT64_MAX / 2;
    for (int64_t turn = 0; turn < tensor.front().rows; turn += turn_rows) {
      for (const Part& part : tensor) {
        for (const Box& box : row_blocks(part, turn, std::min(turn + turn_rows, part.rows)))
          append(hub.name, read(part, box), file);
      }
    }
  }

  void write_experts(const Part& part, const StoredRows& stored, AtomicFile& file) {
    const HubPlace& place = stored.place;
    const auto append_turned = [&](const Box& box, int64_t rows) {
      std::vector<float> turned(box.size());
      transpose(read(part, box).data(), rows, box.size() / rows, turned.data(), rows);
      append(place.name, turned, file);
    };
    if (place.has_experts_last) {
      append_turned(whole(part), place.experts);
    } else if (place.transposed) {
      for (int64_t row = 0; row < part.rows; row += part.head_dim)
        append_turned({row, part.head_dim, 0, part.columns}, part.head_dim);
    } else {
      for (const Box& box : row_blocks(part, stored.rows.first, stored.rows.end()))
        append(place.name, read(part, box), file);
    }
  }

  std::span<const float> read(const Part& part, const Box& box) {
    numbers_.resize(box.size());
    weights_.read(part, box, numbers_.data());
    round_stochastically(dtype_, part, box, numbers_.data());
    return numbers_;
  }

  void append(const std::string& name, std::span<const float> numbers, AtomicFile& file) {
    throw_if_stop_requested();
    stored_.resize(numbers.size() * dtype_bytes(dtype_));
    if (!from_float32(dtype_, numbers, stored_.data())) {
      fail("{} has numbers that {} cannot hold; export as bfloat16 or float32 (export.dtype, or --dtype)",
           name, dtype_name(dtype_));
    }
    file.write(stored_);
    written_ += std::ssize(numbers);
    progress_.update(static_cast<double>(written_) / static_cast<double>(total_), name);
  }

  const WeightSource& weights_;
  DType dtype_ = DType::kFloat32;  // of the tensor that is being written
  int64_t total_;
  int64_t written_ = 0;
  std::vector<float> numbers_;
  std::string stored_;
  Progress progress_{"exporting"};
};

void write_weights(const ModelSpec& spec, const WeightSource& weights, const ExportOptions& options,
                   const Path& folder) {
  std::vector<ExportedTensor> tensors =
      stored_tensors(all_parts(spec), options.dtype, options.carried, options.form);
  for (ExportedTensor& tensor : tensors) {
    if (options.form.older_names && tensor.carried == nullptr)
      tensor.heading.name = spec.names.older(tensor.heading.name);
  }
  use_stored_names(spec, options.carried, tensors);
  const auto shards = plan_shards(tensors, options.shard_bytes);
  TensorWriter writer(weights, count_parameters(spec));
  int64_t bytes = 0;
  std::map<std::string, std::string> weight_map;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1
                                 ? std::string(kWeightsFile)
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    for (const ExportedTensor& tensor : shards[i]) {
      weight_map[tensor.heading.name] = name;
      bytes += tensor.heading.bytes;
    }
    writer.write_file(shards[i], folder / name);
  }
  if (shards.size() > 1) {
    write_json_atomic(folder / kWeightsIndexFile,
                      {{"metadata", {{"total_size", bytes}}},
                       {"weight_map", Json::object_t(weight_map.begin(), weight_map.end())}});
  }
}

}  // namespace

void write_new_folder(const Path& out, std::string_view last, const std::function<void(const Path&)>& write) {
  const bool fills = fs::is_directory(out) && fs::is_empty(out);
  StagedFolder folder(fills ? out / "model" : out);
  write(folder.path());
  if (!fills) return folder.commit();
  std::vector<Path> files(fs::directory_iterator(folder.path()), fs::directory_iterator{});
  std::ranges::partition(files, [&](const Path& file) { return file.filename() != last; });
  for (const Path& file : files) fs::rename(file, out / file.filename());
  sync_path(out);
}

void write_tensors(const std::vector<Part>& parts, const WeightSource& weights, DType dtype,
                   const Path& file) {
  int64_t total = 0;
  for (const Part& part : parts) total += whole(part).size();
  TensorWriter(weights, total).write_file(stored_tensors(parts, dtype), file);
}

void write_carried_tensors(const CarriedTensors& tensors, const Path& file) {
  TensorWriter(*make_weights({}), 0).write_file(stored_tensors({}, DType::kFloat32, tensors), file);
}

void copy_model_files(const Path& model_folder, const Path& out) {
  std::vector<std::string> names = companion_files(model_folder);
  names.emplace_back("config.json");
  for (const std::string& name : names) {
    fs::create_directories((out / name).parent_path());
    write_file_atomic(out / name, read_file(model_folder / name));
  }
}

void export_model(const Path& model_folder, const WeightSource& weights, const ExportOptions& options,
                  const Path& out) {
  const ModelSpec spec = load_model_spec(model_folder);
  Json config = read_json_object(model_folder / "config.json");
  if (!spec.ropes.empty()) spell_rope_for_both_versions(config, spec.rope_keys);
  config["dtype"] = config["torch_dtype"] = dtype_name(options.dtype);
  config.erase("quantization_config");
  text_config(config).erase("quantization_config");
  // transformers 5 reads this name as its own, which version 4 refuses.
  if (spec.family == "granitemoehybrid")
    config["layer_types"] = std::vector<std::string>(spec.blocks.size(), "attention");
  if (spec.experts() != nullptr) spell_experts_for_transformers(config, spec);
  if (spec.is_wrapped()) {
    // The two versions look for these in different places.
    set_tied(config, spec.tied);
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (text_config(config).contains(key)) text_config(config)[key] = dtype_name(options.dtype);
    }
  }
  // transformers 4 saves the folder that it loaded a model from.
  if (const Json origin = config.value("_name_or_path", Json());
      origin.is_string() && origin.get<std::string>().find_first_of("/.~") == 0)
    config.erase("_name_or_path");
  write_new_folder(out, "config.json", [&](const Path& folder) {
    copy_model_files(model_folder, folder);
    pin_tokenizer(folder, config);
    write_json_atomic(folder / "config.json", config);
    if (!options.card.empty()) write_file_atomic(folder / "README.md", options.card);
    write_weights(spec, weights, options, folder);
  });
}

}  // namespace keel
