// The flags that say how corpus files are read, shared by the commands that take such files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "text/corpus/corpus_options.h"

namespace keel {

// What the flags hold until they are parsed; it must last as long as the command.
struct CorpusFlags {
  CorpusOptions plain;
  std::vector<std::string> fields;
  std::optional<std::string> join;
  std::vector<std::string> filters;

  // Refuses a malformed filter. Equal to CorpusOptions{} if no flag was given.
  CorpusOptions options() const;
};

// Declares --format, --encoding, --document, --field, --join, --delimiter, --quoting, --filter and
// --skip-bad-records, and --split-by for a command that can do something with the parts.
void add_corpus_flags(Command& command, CorpusFlags& flags, bool with_split_by = false);

}  // namespace keel
