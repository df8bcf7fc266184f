// A key, a NUL and a judge's file. They must be refused, or give a tally in which each vote counts once.
#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "judge/tally.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t cut = input.find('\0');
  const keel::Comparison comparison = keel::parse_key(input.substr(0, cut), "key");
  const keel::Judge judge = keel::parse_judge(input.substr(cut + 1), "votes", comparison);
  const int64_t votes = std::ssize(judge.choices) - std::ranges::count(judge.choices, keel::Choice::kNone);
  if (keel::tally(comparison, {judge}).at("all").at("judged") != votes) keel::fail("votes were lost");
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
