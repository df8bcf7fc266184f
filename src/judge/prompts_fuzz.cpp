// A line with a file's name, one with a --pattern, and the file, as prompts and as stored answers. They must
// be refused, or give prompts of valid text, no two of which get the same answer.
#include <set>

#include "base/encoding.h"
#include "base/strings.h"
#include "judge/stored_answers.h"
#include "support/fuzzer.h"
#include "support/scratch_folder.h"

void keel::fuzz(std::string_view input) {
  static const ScratchFolder scratch;
  const std::string name(take_line(input));
  if (name != "a.jsonl" && name != "a.json" && name != "a.csv" && name != "a.txt") return;
  const std::string pattern(take_line(input));
  const Path file = scratch.write(name, input);

  const PromptFinder finder({.pattern = pattern.empty() ? std::nullopt : std::optional(pattern)});
  const std::vector<Prompt> prompts = finder.read(file);
  for (const Prompt& prompt : prompts) {
    if (find_invalid_utf8(prompt.text) < prompt.text.size()) fail("a prompt is not UTF-8");
  }
  const std::vector<StoredAnswer> answers = read_answers(file, std::nullopt, finder);
  std::set<const StoredAnswer*> used;
  for (const StoredAnswer* answer : match_answers(prompts, answers, file, {})) {
    if (answer != nullptr && !used.insert(answer).second) fail("an answer serves two prompts");
  }
}
