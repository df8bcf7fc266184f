// A key, a NUL and a judge's file. They must be refused, or give a tally in which each vote counts once.
#include <algorithm>

#include "base/json.h"
#include "judge/tally.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  const size_t cut = input.find('\0');
  const Comparison comparison = parse_key(input.substr(0, cut), "key");
  const Judge judge = parse_judge(input.substr(cut + 1), "votes", comparison);
  const int64_t votes = std::ssize(judge.choices) - std::ranges::count(judge.choices, Choice::kNone);
  if (tally(comparison, {judge}).at("all").at("judged") != votes) fail("votes were lost");
}
