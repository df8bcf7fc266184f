#include "judge/evaluation.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "judge/scored_text.h"
#include "supervise/launch/model_checks.h"
#include "text/corpus/corpus_reader.h"

namespace keel {
namespace {

constexpr int64_t kLongestDefaultWindow = 2048;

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
  for (const ScoredDocument& document : base) unpaired.emplace(document.text_hash, &document);
  std::vector<Totals> ours;
  std::vector<Totals> theirs;
  bool same_tokens = true;
  for (const ScoredDocument& document : documents) {
    const auto found = unpaired.find(document.text_hash);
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

class Evaluator {
 public:
  Evaluator(const Evaluation& request, const std::function<void(const Json&)>& report)
      : request_(request), report_(report), files_(find_corpus_files(request.files, ".")) {
    if (request.per_document) open_per_document(*request.per_document);
  }

  void run() {
    ModelRunner runner(request_.device);
    int64_t context = kLongestDefaultWindow;
    for (const std::string& name : request_.models)
      context = std::min(context, models_.emplace_back(check_model(name)).spec.context);
    seq_len_ = request_.seq_len.value_or(context);
    std::vector<std::vector<ScoredText>> texts;
    for (const CheckedModel& model : models_) {
      check_length(model.spec, seq_len_, "--seq-len");
      texts.push_back(prepare_texts(files_, model, request_));
    }
    for (size_t model = 0; model < models_.size(); ++model)
      score(model, runner.load(models_[model]), std::move(texts[model]));
    if (per_document_) per_document_->commit();
  }

 private:
  void open_per_document(const Path& path) {
    std::error_code missing;
    if (std::ranges::any_of(files_, [&](const Path& file) { return fs::equivalent(file, path, missing); }))
      refuse("--per-document {}: is one of the files to score; choose another name", path);
    if (fs::is_directory(path) || !fs::is_directory(fs::absolute(path).parent_path()))
      refuse("--per-document {}: name a file in a folder that exists", path);
    per_document_.emplace(path);
  }

  void score(size_t model, WorkerClient& worker, std::vector<ScoredText> texts) {
    std::map<std::string, Documents> languages;
    for (ScoredText& text : texts) {
      score_documents(worker, seq_len_, text);
      for (ScoredDocument& document : text.documents) {
        if (!document.language.empty()) languages[document.language].push_back(std::move(document));
      }
      // A value of a field may come again in the next file.
      if (!request_.corpus.split_by.empty() && &text != &texts.back()) continue;
      for (auto& [name, documents] : languages) conclude(model, name, std::move(documents));
      languages.clear();
    }
  }

  void conclude(size_t model, const std::string& name, Documents documents) {
    Json line = score_of(name, documents, request_.seed);
    line["model"] = models_[model].name;
    if (model > 0) line["difference"] = difference_of(documents, base_[name], models_[0].name, request_.seed);
    report_(line);
    if (per_document_) write_documents(models_[model].name, documents);
    if (model == 0 && models_.size() > 1) base_[name] = std::move(documents);
  }

  void write_documents(const std::string& model, const Documents& documents) {
    std::string lines;
    for (const ScoredDocument& document : documents) {
      Json line = {{"model", model},
                   {"name", document.language},
                   {"file", files_[document.file].lexically_normal().native()},
                   {"document", document.number},
                   {"line", document.line > 0 ? Json(document.line) : Json()},
                   {"bytes", document.totals.bytes}};
      line.update(figures_of(document.language, 1, document.totals));
      line.erase("documents");
      lines += json_line(line) + '\n';
    }
    per_document_->write(lines);
  }

  const Evaluation& request_;
  const std::function<void(const Json&)>& report_;
  std::vector<Path> files_;
  std::optional<AtomicFile> per_document_;
  std::vector<CheckedModel> models_;
  int64_t seq_len_ = 0;
  std::map<std::string, Documents> base_;  // the first model's scores, by language
};

}  // namespace

void evaluate(const Evaluation& request, const std::function<void(const Json&)>& report) {
  for (const std::string& file : request.files) {
    if (fs::exists(Path(file) / "config.json"))
      refuse("{}: is a model, not text to score; give each model after the first with --model", file);
  }
  Evaluator(request, report).run();
}

}  // namespace keel
