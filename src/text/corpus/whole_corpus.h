// Reads a whole corpus for a test or a fuzzer.
#pragma once

#include <string>
#include <vector>

#include "text/corpus/corpus_reader.h"

namespace keel {

struct WholeCorpus {
  std::vector<std::string> texts;
  std::vector<std::string> splits;
  std::vector<std::string> groups;
  std::vector<int64_t> lines;
  int64_t empty = 0;
  int64_t filtered = 0;
  int64_t bad = 0;
  std::string remarks;  // a line each

  bool operator==(const WholeCorpus&) const = default;
};

inline WholeCorpus read_whole_corpus(const Path& file, const CorpusOptions& options,
                                     CorpusLimits limits = {}) {
  WholeCorpus corpus;
  const std::unique_ptr<CorpusReader> reader = open_corpus(file, options, limits);
  while (const std::unique_ptr<CorpusChunk> chunk = reader->next()) {
    const ReadCounts counts = chunk->parse([&](const Document& document) {
      corpus.texts.emplace_back(document.text);
      corpus.splits.emplace_back(document.split);
      corpus.groups.emplace_back(document.group);
      corpus.lines.push_back(document.line);
    });
    corpus.empty += counts.empty;
    corpus.filtered += counts.filtered;
    corpus.bad += counts.bad;
  }
  for (const std::string& remark : reader->remarks()) corpus.remarks += remark + '\n';
  return corpus;
}

}  // namespace keel
