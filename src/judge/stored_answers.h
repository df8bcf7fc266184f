// Answers that some system has written into a file, and which prompt each belongs to.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "judge/prompts.h"

namespace keel {

struct StoredAnswer {
  Prompt prompt;  // its text is empty if the record does not say what was asked
  std::optional<std::string> text;
};

// Without a `field`, refuses records in which several might hold the answer.
std::vector<StoredAnswer> read_answers(const Path& file, const std::optional<std::string>& field,
                                       const PromptFinder& finder);

// For each prompt, its answer or null. Unless `matching` says how, they are matched by the prompt's text if
// all answers have one, else by id. Warns of all that is left over on either side, and refuses if nothing
// matches.
std::vector<const StoredAnswer*> match_answers(const std::vector<Prompt>& prompts,
                                               const std::vector<StoredAnswer>& answers, const Path& file,
                                               const Matching& matching);

// The values of the fields that usually hold these; empty if it has none.
std::string id_of(const Record& record);
std::string language_of(const Record& record);
// Equal for a language's name in any letter case, width or Unicode form.
std::string folded_name(std::string_view name);

}  // namespace keel
