#include "model/weights/export.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/json.h"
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

// Cuts a tensor into chunks of a few megabytes, so that a model of any size can be written from a login node.
// This object must outlive them.
class TensorChunks {
 public:
  TensorChunks(const ExportedTensor& tensor, const WeightSource& weights)
      : tensor_(tensor),
        weights_(weights),
        dtype_(find_dtype(tensor.heading.dtype).value_or(DType::kFloat32)) {}

  std::vector<FileChunk> all() const {
    if (tensor_.carried != nullptr) return tensor_.carried->chunks();
    const Part& first = tensor_.parts.front();
    if (first.hub.experts > 0) return of_experts(first);
    if (first.hub.transposed) return {turned_whole()};
    std::vector<FileChunk> chunks;
    const int64_t turn_rows = first.hub.turn_rows > 0 ? first.hub.turn_rows : INT64_MAX / 2;
    for (int64_t turn = 0; turn < first.rows; turn += turn_rows) {
      for (const Part& part : tensor_.parts)
        add_rows(part, turn, std::min(turn + turn_rows, part.rows), chunks);
    }
    return chunks;
  }

 private:
  std::vector<FileChunk> of_experts(const Part& part) const {
    const auto& [rows, place] = tensor_.stored;
    if (place.has_experts_last) return {turned(part, whole(part), place.experts)};
    std::vector<FileChunk> chunks;
    if (place.transposed) {
      for (int64_t row = 0; row < part.rows; row += part.head_dim)
        chunks.push_back(turned(part, {row, part.head_dim, 0, part.columns}, part.head_dim));
    } else {
      add_rows(part, rows.first, rows.end(), chunks);
    }
    return chunks;
  }

  void add_rows(const Part& part, int64_t first_row, int64_t end_row, std::vector<FileChunk>& chunks) const {
    for (const Box& box : row_blocks(part, first_row, end_row))
      chunks.push_back(
          {box.size() * dtype_bytes(dtype_), [this, &part, box] { return encode(read(part, box)); }});
  }

  // The box, seen as a matrix of so many rows and transposed.
  FileChunk turned(const Part& part, const Box& box, int64_t rows) const {
    const auto make = [this, &part, box, rows] {
      std::vector<float> numbers(box.size());
      transpose(read(part, box).data(), rows, box.size() / rows, numbers.data(), rows);
      return encode(numbers);
    };
    return {box.size() * dtype_bytes(dtype_), make};
  }

  // A stored row takes a column of every part.
  FileChunk turned_whole() const {
    const auto make = [this] {
      const std::vector<int64_t>& shape = tensor_.heading.shape;
      std::vector<float> numbers(shape_size(shape));
      for (const Part& part : tensor_.parts)
        transpose(read(part, whole(part)).data(), part.rows, part.columns, &numbers[part.hub.first_row],
                  shape[1]);
      return encode(numbers);
    };
    return {tensor_.heading.bytes, make};
  }

  std::vector<float> read(const Part& part, const Box& box) const {
    std::vector<float> numbers = weights_.read_box(part, box);
    round_stochastically(dtype_, part, box, numbers.data());
    return numbers;
  }

  std::string encode(std::span<const float> numbers) const {
    std::string stored(numbers.size() * dtype_bytes(dtype_), '\0');
    if (!from_float32(dtype_, numbers, stored.data())) {
      fail("{} has numbers that {} cannot hold; export as bfloat16 or float32 (export.dtype, or --dtype)",
           tensor_.stored.place.name, dtype_name(dtype_));
    }
    return stored;
  }

  const ExportedTensor& tensor_;
  const WeightSource& weights_;
  DType dtype_;
};

int64_t total_bytes(const std::vector<ExportedTensor>& tensors) {
  int64_t bytes = 0;
  for (const ExportedTensor& tensor : tensors) bytes += tensor.heading.bytes;
  return bytes;
}

void write_safetensors(std::vector<ExportedTensor> tensors, const WeightSource& weights, ChunkWriter& writer,
                       const Path& path) {
  // With the widest numbers first, each tensor is aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(), [](const ExportedTensor& tensor) {
    return tensor.heading.bytes / std::max<int64_t>(shape_size(tensor.heading.shape), 1);
  });
  std::vector<TensorHeading> headings;
  for (const ExportedTensor& tensor : tensors) headings.push_back(tensor.heading);
  std::vector<FileChunk> chunks = {ready_chunk(safetensors_header(headings))};
  std::deque<TensorChunks> makers;
  for (const ExportedTensor& tensor : tensors)
    std::ranges::move(makers.emplace_back(tensor, weights).all(), std::back_inserter(chunks));
  writer.write_file(chunks, path);
}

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
  ChunkWriter writer(total_bytes(tensors), options.threads);
  std::map<std::string, std::string> weight_map;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1
                                 ? std::string(kWeightsFile)
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    for (const ExportedTensor& tensor : shards[i]) weight_map[tensor.heading.name] = name;
    write_safetensors(shards[i], weights, writer, folder / name);
  }
  if (shards.size() > 1) {
    write_json_atomic(folder / kWeightsIndexFile,
                      {{"metadata", {{"total_size", total_bytes(tensors)}}},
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
  const std::vector<ExportedTensor> tensors = stored_tensors(parts, dtype);
  ChunkWriter writer(total_bytes(tensors), 1);
  write_safetensors(tensors, weights, writer, file);
}

void write_carried_tensors(const CarriedTensors& tensors, const Path& file) {
  ChunkWriter writer(carried_bytes(tensors), available_processors());
  write_safetensors(stored_tensors({}, DType::kFloat32, tensors), *make_weights({}), writer, file);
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
