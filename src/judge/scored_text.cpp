#include "judge/scored_text.h"

#include <map>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "data/buffered_file.h"
#include "data/file_group.h"
#include "data/shard.h"
#include "data/shard_source.h"
#include "data/sidecar.h"
#include "data/tokenize_groups.h"
#include "text/corpus/corpus_reader.h"
#include "text/dialogue/dialogue_encoder.h"

namespace keel {
namespace {

struct Origin {
  int64_t line = 0;
  std::string language;
  uint64_t text_hash = 0;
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
    if (languages.size() > kMostSplits) {
      refuse("{}: --split-by {} gives more than {} parts; choose a field with fewer values", file,
             options.split_by, kMostSplits);
    }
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

// Namesakes in different folders go by their paths.
std::string name_of(const Path& file, const std::vector<Path>& files) {
  const std::string name = corpus_name(file);
  return std::ranges::count(files, name, corpus_name) > 1 ? fs::proximate(file).native() : name;
}

}  // namespace

std::vector<ScoredText> prepare_texts(const std::vector<Path>& files, const CheckedModel& model,
                                      const Evaluation& request) {
  const bool is_split = !request.corpus.split_by.empty();
  const bool needs_origins =
      is_split || request.per_document || (request.corpus.dialogues && request.models.size() > 1);
  CorpusOptions whole = request.corpus;
  whole.split_by.clear();
  std::vector<ScoredText> texts;
  for (const Path& file : files) {
    ScoredText& text = texts.emplace_back();
    text.set = prepare_file(file, model.source.folder, request.device.threads, request.eos, whole);
    Origins origins = needs_origins ? find_origins(file, model, request.corpus) : Origins();
    text.set.name = name_of(file, files);
    for (const Path& shard : text.set.shards) {
      const Shard tokens = Shard::open(shard);
      int64_t index = 0;
      for_each_stored<DocumentRecord>(with_suffix(shard, kRecordsSuffix), [&](const DocumentRecord& record) {
        Origin origin = {0, "", record.text_hash};
        if (const auto found = origins.lower_bound(record.text_hash);
            found != origins.end() && found->first == record.text_hash) {
          origin = std::move(origins.extract(found).mapped());
        }
        const bool needs_cut = request.models.size() > 1 && !text.set.has_dialogues();
        const uint64_t ids_hash = needs_cut ? hash_without_eos(tokens.document(index++)) : record.text_hash;
        text.documents.push_back({texts.size() - 1, std::ssize(text.documents) + 1, origin.line,
                                  is_split ? origin.language : text.set.name, origin.text_hash, ids_hash,
                                  Totals{.bytes = record.bytes}});
      });
    }
  }
  return texts;
}

void score_documents(WorkerClient& worker, int64_t seq_len, ScoredText& text) {
  constexpr int64_t kBatchTokens = 2048;
  worker.ask(StartScoring{text.set, seq_len, kBatchTokens});
  Progress progress("scoring " + text.set.name);
  Totals all;
  while (!stop_requested()) {
    const std::vector<WindowScore> windows = worker.ask(ScoreWindows()).front();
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

}  // namespace keel
