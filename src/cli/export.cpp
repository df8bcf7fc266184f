#include "core/weights/export.h"

#include "cli/commands.h"
#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/run/model_source.h"

namespace keel {
namespace {

struct Arguments {
  std::string model;
  std::string out;
  std::string format = "hf";
  std::optional<std::string> dtype;
  double shard_gb = 5;
  bool json = false;
};

void write_model(const Arguments& given) {
  if (given.format != "hf")
    refuse("--format {} is not supported by this version of Keel; use hf", given.format);
  const Path out = given.out;
  if (out.empty() || (fs::exists(out) && !(fs::is_directory(out) && fs::is_empty(out)))) {
    refuse("--out \"{}\" is not a new or empty folder; name one, so that nothing is overwritten", out);
  }
  const ModelSource source = open_model(given.model, ModelFiles::kWeights);
  const ModelSpec spec = load_model_spec(source.folder);
  verify_weights(source, spec);
  const DType dtype = find_dtype(given.dtype.value_or("")).value_or(source_dtype(source, spec));
  const int64_t bytes = count_parameters(spec) * dtype_bytes(dtype);
  if (const int64_t free = free_disk_bytes(out); bytes > free) {
    refuse("--out {}: the model takes {}, and {} is free there; make room", out, format_bytes(bytes),
           format_bytes(free));
  }

  export_model(source.folder, *open_weights(source, spec),
               {dtype, static_cast<int64_t>(given.shard_gb * 1e9)}, out);
  if (given.json) {
    print_json({{"out", fs::absolute(out).native()}, {"dtype", dtype_name(dtype)}, {"bytes", bytes}});
  } else {
    fmt::print("Wrote {} of {} weights to {}\n", format_bytes(bytes), dtype_name(dtype),
               printable(given.out));
  }
}

}  // namespace

void add_export(CommandLine& line) {
  const auto given = std::make_shared<Arguments>();
  line.add("export", "Write a model as a folder that transformers loads",
           "keel export runs/swiss@500 --out swiss-500")
      .argument("MODEL", given->model, "A run, RUN@STEP, a Hugging Face folder or a hub name")
      .argument("--out", given->out, "A new folder")
      .required()
      .argument("--format", given->format, "What to write (default: hf)")
      .choices({"hf", "peft", "gguf"})
      .argument("--dtype", given->dtype, "Of the weights (default: the source model's)")
      .choices({"float32", "float16", "bfloat16"})
      .argument("--shard-gb", given->shard_gb, "Gigabytes after which a new file starts (default: 5)")
      .range(1e-6, 1e6)
      .json(given->json)
      .run([given] { write_model(*given); });
}

}  // namespace keel
