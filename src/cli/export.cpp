#include "model/weights/export.h"

#include <strings.h>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/signals.h"
#include "base/staged_folder.h"
#include "base/table.h"
#include "cli/commands.h"
#include "judge/model_runner.h"
#include "model/export/gguf/file.h"
#include "run/adapter.h"
#include "run/card/model_card.h"
#include "run/model_output.h"
#include "supervise/launch/model_checks.h"
#include "text/corpus/corpus_reader.h"
#include "text/dialogue/dialogue.h"

namespace keel {
namespace {

struct ExportArguments {
  std::string model;
  std::string out;
  std::optional<std::string> format;
  std::optional<std::string> dtype;
  std::optional<double> shard_gb;
  std::vector<std::string> eval;
  std::optional<int64_t> seq_len;
  std::string special_tokens;
  int64_t threads = 0;
  bool json = false;
};

void report(const ExportArguments& given, std::string_view dtype, int64_t bytes,
            const Json& more = Json::object()) {
  if (!given.json)
    return fmt::print("Wrote {} of {} weights to {}\n", format_bytes(bytes), dtype, printable(given.out));
  Json result = {{"out", fs::absolute(given.out).native()}, {"dtype", dtype}, {"bytes", bytes}};
  result.update(more);
  print_json(result);
}

std::optional<DType> plain_dtype(const ExportArguments& given) {
  if (!given.dtype) return {};
  if (const std::optional<gguf::TensorType> type = gguf::find_type(*given.dtype)) {
    if (const std::optional<DType> plain = gguf::plain_dtype(*type)) return plain;
  }
  refuse("--dtype {}: a folder holds float32, float16 or bfloat16; q8_0 needs --format gguf", *given.dtype);
}

void write_folder(const ExportArguments& given) {
  check_output_folder(given.out);
  const std::optional<DType> asked = plain_dtype(given);
  const ModelSource source = open_model(given.model, ModelFiles::kWeights);
  const ModelSpec spec = load_model_spec(source.folder);
  verify_weights(source, spec, given.threads);
  const auto [dtype, bytes] =
      write_model({given.out, asked, given.shard_gb, given.threads}, {.folder = source.folder,
                                                                      .weights = open_weights(source, spec),
                                                                      .dtype = source_dtype(source, spec),
                                                                      .form = source_form(source),
                                                                      .carried = open_carried_tensors(source),
                                                                      .lineage = lineage_of(source)});
  report(given, dtype_name(dtype), bytes);
}

void write_adapter(const ExportArguments& given) {
  check_output_folder(given.out);
  if (given.dtype && gguf::find_type(*given.dtype) != gguf::TensorType::kF32)
    refuse("--dtype {}: an adapter is written as float32; leave it out", *given.dtype);
  const ModelSource source = open_model(given.model, ModelFiles::kWeights);
  if (!source.adapter) {
    refuse("{} has no adapter; name a checkpoint of a run with [lora], or use --format hf or gguf",
           given.model);
  }
  const ModelSpec spec = training_spec(source);
  verify_weights(source, spec, given.threads);
  int64_t bytes = 0;
  for (const Part& part : trained_parts(spec)) bytes += whole(part).size() * dtype_bytes(DType::kFloat32);
  check_output_room(given.out, bytes, "the adapter");
  export_adapter(source, given.out, ModelCard{lineage_of(source), CardKind::kAdapter}.text());
  report(given, dtype_name(DType::kFloat32), bytes);
}

std::vector<SetScore> score_sets(const ExportArguments& given, const std::string& model,
                                 const std::vector<DocumentSet>& sets, int64_t seq_len) try {
  RunnerRequest device;
  device.threads = given.threads;
  ModelRunner runner(device);
  WorkerClient& worker = runner.load(check_model(model));
  std::vector<SetScore> scores;
  for (const DocumentSet& set : sets)
    scores.push_back(worker.score(set, seq_len, kScoringBatchTokens, stop_requested));
  return scores;
} catch (const InputError& error) {
  refuse("{}\n--eval scores on one device, and takes no flags for that; leave it out to export all the same",
         error.what());
}

// A run's validation folder may have both text and dialogues, and --format has another meaning here.
DocumentSet prepare_eval_file(const ExportArguments& given, const Path& file, const Path& folder) try {
  return prepare_file(file, folder, given.threads, std::nullopt,
                      {.special_tokens = given.special_tokens, .dialogues = holds_dialogues(file)});
} catch (const InputError& error) {
  refuse(
      "{}\n--eval takes no flag for reading but --special-tokens: give it sound records with a \"text\" "
      "field, or dialogues, as in a run's validation folder",
      error.what());
}

// Scores the model as it is, and a temporary copy that has the `rounded` weights.
Json measure_rounding(const ExportArguments& given, const Path& folder, const ModelSpec& spec,
                      const WeightSource& rounded) {
  const int64_t seq_len = given.seq_len.value_or(std::min(spec.context, kLongestDefaultWindow));
  check_length(spec, seq_len, "--seq-len");
  std::vector<DocumentSet> sets;
  for (const Path& file : find_corpus_files(given.eval, "."))
    sets.push_back(prepare_eval_file(given, file, folder));
  check_output_room(given.out, count_parameters(spec) * dtype_bytes(DType::kFloat32),
                    "the copy that --eval scores");

  const StagedFolder scratch(given.out);
  export_model(folder, rounded, {.threads = given.threads}, scratch.path());
  const std::vector<SetScore> before = score_sets(given, given.model, sets, seq_len);
  const std::vector<SetScore> after = score_sets(given, scratch.path(), sets, seq_len);
  Json results = Json::array();
  for (size_t i = 0; i < sets.size(); ++i) {
    results.push_back({{"name", sets[i].name},
                       {"tokens", before[i].labels},
                       {"perplexity_before", to_json(before[i]).at("perplexity")},
                       {"perplexity_after", to_json(after[i]).at("perplexity")}});
  }
  return results;
}

std::string rounding_table(const Json& results, std::string_view dtype) {
  std::vector<std::vector<std::string>> rows = {
      {"name", "tokens", "perplexity", fmt::format("in {}", dtype), "change"}};
  for (const Json& result : results) {
    const Json& before = result.at("perplexity_before");
    const Json& after = result.at("perplexity_after");
    rows.push_back({result.at("name"), format_count(result.at("tokens")), format_figure(before, 3),
                    format_figure(after, 3),
                    before.is_number() && after.is_number()
                        ? fmt::format("{:+.2f}%", 100 * (after.get<double>() / before.get<double>() - 1))
                        : "-"});
  }
  return format_table(rows);
}

void write_gguf(const ExportArguments& given) {
  const Path out = given.out;
  if (!out.has_filename() || fs::exists(out))
    refuse("--out \"{}\" is not a new file; name one, such as model.gguf, so that nothing is overwritten",
           out);
  const std::optional<gguf::TensorType> type = gguf::find_type(given.dtype.value_or("f16"));
  if (!type) {
    refuse("--dtype {}: use f16, q8_0, bf16 or f32; llama-quantize makes the smaller types from an f16 file",
           *given.dtype);
  }
  const auto [name, source, spec, tokenizer] = check_model(given.model);
  const gguf::File file(source.folder, spec, tokenizer, *type);
  check_output_room(out, file.bytes(), "the model");
  verify_weights(source, spec, given.threads);
  const std::unique_ptr<WeightSource> weights = open_weights(source, spec);

  ModelCard card{lineage_of(source), CardKind::kGguf, std::string(gguf::type_name(*type))};
  Json more = Json::object();
  if (!given.eval.empty()) {
    more["eval"] = measure_rounding(given, source.folder, spec, *file.rounded(*weights));
    card.rounding_cost = rounding_table(more["eval"], card.dtype);
    if (!given.json) fmt::print("{}\n\n", card.rounding_cost);
  }
  fs::create_directories(fs::absolute(out).parent_path());
  const BaseModel& base = card.lineage.base;
  file.write(*weights,
             {card.title(), card.text(), card.tags(), base.license, base.license_name, base.license_link,
              base.is_random ? std::nullopt : std::optional(base.name), base.commit},
             out, given.threads);
  report(given, card.dtype, static_cast<int64_t>(fs::file_size(out)), more);
}

void write(const ExportArguments& given) {
  const bool names_gguf = strcasecmp(Path(given.out).extension().c_str(), ".gguf") == 0;
  const std::string format = given.format.value_or(names_gguf ? "gguf" : "hf");
  if (format != "gguf" && !given.eval.empty())
    refuse("--eval is for --format gguf; score a folder with `keel eval`");
  if (given.seq_len && given.eval.empty()) refuse("--seq-len is for --eval; add that, or leave it out");
  if (!given.special_tokens.empty() && given.eval.empty())
    refuse("--special-tokens is for --eval; add that, or leave it out");
  if (format != "hf" && given.shard_gb) refuse("--shard-gb is for --format hf; {} is one file", format);
  if (format == "gguf") return write_gguf(given);
  if (format == "peft") return write_adapter(given);
  write_folder(given);
}

}  // namespace

void add_export(CommandLine& line) {
  const auto given = std::make_shared<ExportArguments>();
  line.add("export", "Write a model for transformers, PEFT or llama.cpp",
           "keel export runs/swiss --out swiss.gguf --dtype q8_0 --eval runs/swiss/validation")
      .argument("MODEL", given->model, "A run, RUN@STEP, a Hugging Face folder or a hub name")
      .argument("--out", given->out, "A new folder, or for gguf a new file")
      .required()
      .argument("--format", given->format, "What to write (default: gguf if --out ends in .gguf, else hf)")
      .choices({"hf", "peft", "gguf"})
      .argument("--dtype", given->dtype,
                "Of the weights. hf: float32, float16 or bfloat16 (default: the source model's). "
                "gguf: f16 (default), q8_0, bf16 or f32")
      .argument("--shard-gb", given->shard_gb, "hf: gigabytes after which a new file starts (default: 5)")
      .range(1e-6, 1e6)
      .argument("--eval", given->eval,
                "gguf: report what rounding costs in perplexity on this corpus; repeats")
      .argument("--seq-len", given->seq_len,
                "Inputs a window for --eval (default: the model's context, at most 2048)")
      .range(1, 1 << 24)
      .special_tokens(given->special_tokens)
      .threads(given->threads)
      .json(given->json)
      .run([given] { write(*given); });
}

}  // namespace keel
