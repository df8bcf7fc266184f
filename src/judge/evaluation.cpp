#include "judge/evaluation.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/output_file.h"
#include "data/buffered_file.h"
#include "data/file_group.h"
#include "data/shard.h"
#include "data/shard_source.h"
#include "data/sidecar.h"
#include "data/tokenize_groups.h"
#include "judge/model_runner.h"
#include "judge/statistics.h"
#include "judge/tasks/encoded_task.h"
#include "supervise/launch/model_checks.h"
#include "text/corpus/corpus_reader.h"
#include "text/dialogue/dialogue.h"
#include "text/dialogue/dialogue_encoder.h"

namespace keel {
namespace {

struct Origin {
  int64_t line = 0;        // 0 if unknown
  std::string language;    // empty for a bad record, which is left out
  uint64_t text_hash = 0;  // the same for every model
};

struct ScoredDocument {
  size_t file = 0;     // its place among the files
  int64_t number = 0;  // among the file's documents, from 1
  Origin origin;
  uint64_t ids_hash = 0;  // for comparing models; with a dialogue's labels
  Totals totals;
};

// A corpus file as one model is scored on it.
struct ScoredText {
  DocumentSet set;
  std::vector<ScoredDocument> documents;  // of the set, in its order
};

// By DocumentRecord::text_hash, and in the file's order among equal ones.
using Origins = std::multimap<uint64_t, Origin>;

// Shards know their documents only by hashes, so the file is read again for lines and languages.
Origins find_origins(const Path& file, const CheckedModel& model, const CorpusOptions& options) {
  Origins origins;
  if (find_source_files({file}, ".").text.empty()) {
    if (!options.split_by.empty()) refuse("{}: is a shard, which has no fields; leave --split-by out", file);
    return origins;
  }
  // A dialogue's record has no hash of its text, but of its tokens.
  std::optional<Encoder> encoder;
  std::optional<SpecialTokens> special;
  std::optional<DialogueEncoder> dialogues;
  if (options.dialogues) {
    const ChatFormat chat = require_chat_format(model.source.folder, model.tokenizer);
    dialogues.emplace(chat, special.emplace(model.tokenizer, chat, options), encoder.emplace(model.tokenizer),
                      options.fields);
  }
  std::set<std::string> languages;
  const std::unique_ptr<CorpusReader> reader = open_corpus(file, options);
  while (const std::unique_ptr<CorpusChunk> chunk = reader->next()) {
    throw_if_stop_requested();
    chunk->parse([&](const Document& document) {
      const uint64_t text_hash = hash64(document.text);
      origins.emplace(dialogues ? dialogues->encode(document.text).hash() : text_hash,
                      Origin{document.line, std::string(document.split), text_hash});
      languages.emplace(document.split);
    });
    check_split_count(languages.size(), file, options);
  }
  if (origins.empty() && !options.split_by.empty())
    refuse("{}: has no document with a value for --split-by {}; check the field's name", file,
           options.split_by);
  return origins;
}

// A tuned model often has its base's tokenizer and another EOS.
uint64_t hash_without_eos(std::span<const TokenId> ids) {
  return hash_ids(ids.first(ids.empty() ? 0 : ids.size() - 1));
}

// Tokenizes what the cache lacks.
std::vector<ScoredText> prepare_texts(const std::vector<Path>& files, const CheckedModel& model,
                                      const Evaluation& request) {
  const bool is_split = !request.corpus.split_by.empty();
  const std::vector<std::string> names = corpus_names(files);
  std::vector<ScoredText> texts;
  for (const Path& file : files) {
    CorpusOptions options = request.corpus;
    if (!options.dialogues && holds_dialogues(file, options)) {
      note("{}: holds dialogues, so only the assistant's turns are scored", file);
      options.dialogues = true;
    }
    const bool needs_origins =
        is_split || request.per_document || (options.dialogues && request.models.size() > 1);
    CorpusOptions whole = options;
    whole.split_by.clear();
    ScoredText& text = texts.emplace_back();
    text.set = prepare_file(file, model.source.folder, request.device.threads, request.eos, whole);
    Origins origins = needs_origins ? find_origins(file, model, options) : Origins();
    text.set.name = names[texts.size() - 1];
    for (const Path& shard : text.set.shards) {
      const Shard tokens = Shard::open(shard);
      int64_t index = 0;
      for_each_stored<DocumentRecord>(with_suffix(shard, kRecordsSuffix), [&](const DocumentRecord& record) {
        Origin origin = {0, "", record.text_hash};
        if (const auto found = origins.lower_bound(record.text_hash);
            found != origins.end() && found->first == record.text_hash) {
          origin = std::move(origins.extract(found).mapped());
        }
        if (!is_split) origin.language = text.set.name;
        const bool needs_cut = request.models.size() > 1 && !text.set.has_dialogues();
        const uint64_t ids_hash = needs_cut ? hash_without_eos(tokens.document(index++)) : record.text_hash;
        text.documents.push_back({texts.size() - 1, std::ssize(text.documents) + 1, std::move(origin),
                                  ids_hash, Totals{.bytes = record.bytes}});
      });
    }
  }
  return texts;
}

// Fills in the documents' labels and losses. Shows progress, and throws Stopped on request.
void score_documents(WorkerClient& worker, int64_t seq_len, ScoredText& text) {
  worker.ask(StartScoring{text.set, seq_len, kScoringBatchTokens});
  Progress progress("scoring " + text.set.name);
  Totals all;
  while (!stop_requested()) {
    const std::vector<WindowScore> windows = worker.ask_joined(ScoreWindows());
    if (windows.empty()) return;
    for (const WindowScore& window : windows) {
      const Totals totals{.loss_sum = window.loss_sum, .labels = window.labels};
      text.documents.at(window.document).totals += totals;
      all += totals;
    }
    progress.update(static_cast<double>(all.labels) / static_cast<double>(text.set.scored_labels()),
                    fmt::format("perplexity {:.2f}", all.perplexity()));
  }
  throw Stopped("stopped");
}

using Documents = std::vector<ScoredDocument>;
using Figure = double (Totals::*)() const;

Json figures_of(const std::string& name, int64_t documents, const Totals& totals) {
  return to_json(SetScore{name, documents, totals.bytes, totals.labels, totals.loss_sum});
}

// Of a figure, less that of the paired samples in `base` if there are any.
Json interval_of(Figure figure, const std::vector<Totals>& samples, const std::vector<Totals>& base = {}) {
  std::vector<double> values;
  for (size_t i = 0; i < samples.size(); ++i)
    values.push_back((samples[i].*figure)() - (base.empty() ? 0 : (base[i].*figure)()));
  const auto interval = central_interval(std::move(values));
  return interval ? Json(*interval) : Json();
}

Json score_of(const std::string& name, const Documents& documents, uint64_t seed) {
  std::vector<Totals> totals;
  for (const ScoredDocument& document : documents) totals.push_back(document.totals);
  Json line = figures_of(name, std::ssize(totals), sum_of(totals));
  const std::vector<Totals> samples = resample(totals, seed);
  line["perplexity_interval"] = interval_of(&Totals::perplexity, samples);
  line["bits_per_byte_interval"] = interval_of(&Totals::bits_per_byte, samples);
  return line;
}

// Over the documents that both have: one model's template may leave a dialogue with nothing to score.
Json difference_of(const Documents& documents, const Documents& base, const std::string& against,
                   uint64_t seed) {
  std::multimap<uint64_t, const ScoredDocument*> unpaired;
  for (const ScoredDocument& document : base) unpaired.emplace(document.origin.text_hash, &document);
  std::vector<Totals> ours;
  std::vector<Totals> theirs;
  bool same_tokens = true;
  for (const ScoredDocument& document : documents) {
    const auto found = unpaired.find(document.origin.text_hash);
    if (found == unpaired.end()) continue;
    const ScoredDocument& other = *unpaired.extract(found).mapped();
    same_tokens = same_tokens && other.ids_hash == document.ids_hash;
    ours.push_back(document.totals);
    theirs.push_back(other.totals);
  }
  const std::vector<Totals> our_samples = resample(ours, seed);
  const std::vector<Totals> their_samples = resample(theirs, seed);
  Json difference = {{"against", against}, {"documents", ours.size()}, {"same_tokens", same_tokens}};
  const auto add = [&](const std::string& name, Figure figure, bool compares) {
    const double value = (sum_of(ours).*figure)() - (sum_of(theirs).*figure)();
    difference[name] = compares && std::isfinite(value) ? Json(value) : Json();
    difference[name + "_interval"] = compares ? interval_of(figure, our_samples, their_samples) : Json();
  };
  add("perplexity", &Totals::perplexity, same_tokens);
  add("bits_per_byte", &Totals::bits_per_byte, true);
  return difference;
}

void write_documents(AtomicFile& out, const std::string& model, const std::vector<Path>& files,
                     const Documents& documents) {
  std::string lines;
  for (const ScoredDocument& document : documents) {
    Json line = {{"model", model},
                 {"name", document.origin.language},
                 {"file", files[document.file].lexically_normal().native()},
                 {"document", document.number},
                 {"line", document.origin.line > 0 ? Json(document.origin.line) : Json()},
                 {"bytes", document.totals.bytes}};
    line.update(figures_of(document.origin.language, 1, document.totals));
    line.erase("documents");
    lines += json_line(line) + '\n';
  }
  out.write(lines);
}

// Passes each language to `take` as soon as all of its documents are scored.
void score_languages(WorkerClient& worker, int64_t seq_len, bool is_split, std::vector<ScoredText> texts,
                     const std::function<void(const std::string&, Documents)>& take) {
  std::map<std::string, Documents> languages;
  for (ScoredText& text : texts) {
    score_documents(worker, seq_len, text);
    for (ScoredDocument& document : text.documents) {
      if (!document.origin.language.empty())
        languages[document.origin.language].push_back(std::move(document));
    }
    // A value of a field may come again in the next file.
    if (is_split && &text != &texts.back()) continue;
    for (auto& [name, documents] : languages) take(name, std::move(documents));
    languages.clear();
  }
}

void write_questions(AtomicFile& out, const CheckedModel& model, const EncodedTask& encoded,
                     const std::vector<TaskOutcome>& outcomes) {
  const Task& task = encoded.task();
  for (size_t i = 0; i < outcomes.size(); ++i) {
    Json line = {{"model", model.name},
                 {"name", task.name},
                 {"file", task.file.lexically_normal().native()},
                 {"question", i + 1},
                 {"line", task.items[i].line},
                 {"prompt", model.tokenizer.decode(encoded.prompt(i), /*skip_special=*/false)}};
    line.update(question_figures(task.items[i], outcomes[i]));
    out.write(json_line(line) + '\n');
  }
}

void check_per_document(const Path& path, std::vector<Path> inputs, const Tasks& tasks) {
  for (const std::shared_ptr<const Task>& task : tasks)
    inputs.insert(inputs.end(),
                  {task->file, task->options.references.value_or(""), task->options.shots_from.value_or("")});
  std::error_code missing;
  if (std::ranges::any_of(inputs, [&](const Path& file) { return fs::equivalent(file, path, missing); }))
    refuse("--per-document {}: is one of the files to score; choose another name", path);
  check_output_file(path);
}

}  // namespace

void evaluate(const Evaluation& request, const std::function<void(const Json&)>& report) {
  for (const std::string& file : request.files) {
    if (fs::exists(Path(file) / "config.json"))
      refuse("{}: is a model, not text to score; give each model after the first with --model", file);
  }
  const std::vector<Path> files = find_corpus_files(request.files, ".");
  const Tasks tasks = read_tasks(request.tasks, ".");
  std::optional<AtomicFile> per_document;
  if (request.per_document) {
    check_per_document(*request.per_document, files, tasks);
    per_document.emplace(*request.per_document);
  }

  ModelRunner runner(request.device);
  std::vector<CheckedModel> models;
  int64_t context = kLongestDefaultWindow;
  for (const std::string& name : request.models)
    context = std::min(context, models.emplace_back(check_model(name)).spec.context);
  const int64_t seq_len = request.seq_len.value_or(context);
  std::vector<std::vector<ScoredText>> texts;
  std::vector<EncodedTasks> questions;
  for (const CheckedModel& model : models) {
    if (!files.empty()) check_length(model.spec, seq_len, "--seq-len");
    questions.push_back(encode_tasks(tasks, model));
    texts.push_back(prepare_texts(files, model, request));
  }

  std::map<std::string, Documents> base;  // the first model's scores, by language
  std::map<std::string, std::vector<TaskOutcome>> base_outcomes;
  for (size_t i = 0; i < models.size(); ++i) {
    const auto conclude = [&](const std::string& name, Documents documents) {
      Json line = score_of(name, documents, request.seed);
      line["model"] = models[i].name;
      if (i > 0) line["difference"] = difference_of(documents, base[name], models[0].name, request.seed);
      report(line);
      if (per_document) write_documents(*per_document, models[i].name, files, documents);
      if (i == 0 && models.size() > 1) base[name] = std::move(documents);
    };
    WorkerClient& worker = runner.load(models[i]);
    score_languages(worker, seq_len, !request.corpus.split_by.empty(), std::move(texts[i]), conclude);
    for (const EncodedTask& encoded : questions[i]) {
      const Task& task = encoded.task();
      std::vector<TaskOutcome> outcomes = encoded.run(worker);
      Json line = task_figures(task, outcomes, request.seed);
      line["model"] = models[i].name;
      if (i > 0) {
        line["difference"] = {{"against", models[0].name}};
        line["difference"].update(task_difference(task, outcomes, base_outcomes[task.name], request.seed));
      }
      report(line);
      if (per_document) write_questions(*per_document, models[i], encoded, outcomes);
      if (i == 0) base_outcomes[task.name] = std::move(outcomes);
    }
  }
  if (per_document) per_document->commit();
}

}  // namespace keel
