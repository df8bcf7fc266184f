// A corpus file as one model is scored on it: its tokens, and each document's origin and score.
#pragma once

#include <string>
#include <vector>

#include "judge/evaluation.h"
#include "judge/model_runner.h"
#include "judge/statistics.h"

namespace keel {

struct ScoredDocument {
  size_t file = 0;         // its place among the files
  int64_t number = 0;      // among the file's documents, from 1
  int64_t line = 0;        // 0 if unknown
  std::string language;    // empty for a bad record, which is left out
  uint64_t text_hash = 0;  // the same for every model
  uint64_t ids_hash = 0;   // for comparing models; with a dialogue's labels
  Totals totals;
};

struct ScoredText {
  DocumentSet set;
  std::vector<ScoredDocument> documents;  // of the set, in its order
};

// Tokenizes what the cache lacks.
std::vector<ScoredText> prepare_texts(const std::vector<Path>& files, const CheckedModel& model,
                                      const Evaluation& request);
// Fills in the documents' labels and losses. Shows progress, and throws Stopped on request.
void score_documents(WorkerClient& worker, int64_t seq_len, ScoredText& text);

}  // namespace keel
