// A recipe's [eval] table. The flags of `keel eval --task` set the same options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/corpus/corpus_options.h"

namespace keel {

inline constexpr int64_t kMostShots = 1000;
inline constexpr int64_t kMostTaskTokens = int64_t{1} << 24;  // in one prompt or answer

// How `gold` names the right choice. An index counts from 0, and a number from 1.
inline std::vector<std::string> gold_kinds() { return {"index", "number", "letter", "text"}; }

// docs/tasks.md says what each means. Whatever is not set follows from the file's layout.
struct TaskOptions {
  std::string file;  // or a folder or a glob, each of whose files is a task
  std::optional<std::string> name;
  CorpusOptions reading = {.fields = {}};  // its fields, if any, make the query

  std::optional<std::string> pattern;
  std::optional<std::string> instruction;
  std::vector<std::string> choices;
  std::vector<std::string> labels;
  std::optional<std::string> gold;
  std::optional<std::string> gold_as;
  std::vector<std::string> connectors;
  std::optional<std::string> answer;
  std::optional<std::string> references;

  int64_t shots = 0;
  std::optional<std::string> shots_from;
  bool chat = false;
  std::optional<int64_t> limit;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> max_tokens;
  std::vector<std::string> stop;

  bool operator==(const TaskOptions&) const = default;
};

struct EvalRecipe {
  int64_t every = 0;  // steps; 0 scores only before the first step and after the last
  std::vector<TaskOptions> tasks;
};

}  // namespace keel
