// Writes a model as a folder that transformers 4 and 5 load alike.
#pragma once

#include "base/system.h"
#include "model/weights/carried_tensors.h"
#include "model/weights/weight_source.h"

namespace keel {

struct ExportOptions {
  DType dtype = DType::kFloat32;
  int64_t shard_bytes = 5'000'000'000;  // a file is ended before it would pass this
  std::string card;                     // the text of README.md; empty for none
  CarriedTensors carried;
  StoredForm form;
  int64_t threads = available_processors();
};

// `model_folder` has the config.json and the tokenizer's files. The folder is built beside `out` and takes
// its name, replacing whatever had it, only when it is whole.
void export_model(const Path& model_folder, const WeightSource& weights, const ExportOptions& options,
                  const Path& out);

// Lets `write` fill a folder that then replaces `out`. An empty `out` is filled instead, with the file
// `last` at the end: it may be a mount point, or some shell's working folder.
void write_new_folder(const Path& out, std::string_view last, const std::function<void(const Path&)>& write);

// Writes parts under their Hugging Face names, as one safetensors file. It is for adapters, which are small,
// so it uses one thread.
void write_tensors(const std::vector<Part>& parts, const WeightSource& weights, DType dtype,
                   const Path& file);

void write_carried_tensors(const CarriedTensors& tensors, const Path& file);

// Copies config.json and the files that go with it, byte for byte.
void copy_model_files(const Path& model_folder, const Path& out);

}  // namespace keel
