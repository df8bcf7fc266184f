// How a corpus file is to be read.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace keel {

struct CorpusOptions {
  std::string format =
      "auto";  // by the file's name and content, or "jsonl", "json", "text", "csv", "tsv", "parquet"
  std::string encoding = "auto";  // or "utf-8", "utf-16", "windows-1252"
  std::string document = "file";  // what a document is in plain text; or "paragraph", "line"
  std::vector<std::string> fields = {"text"};
  std::string join = "\n\n";  // between several fields
  std::map<std::string, std::vector<std::string>>
      filter;            // keeps records with one of these values in each field
  std::string split_by;  // a field whose values become sources
  std::string group_by;  // a field whose documents stay on one side of the split
  bool skip_bad_records = false;

  bool operator==(const CorpusOptions&) const = default;
};

}  // namespace keel
