#include "base/suggest.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/strings.h"

namespace keel {
namespace {

// Insertions, deletions, substitutions and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const size_t substitution = cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, substitution});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::optional<std::string> nearest_word(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestWord = 200;
  word = word.substr(0, kLongestWord);
  std::optional<std::string> best;
  size_t best_distance = kLongestWord;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(lower_case(word), lower_case(candidate));
    // About one slip in three letters.
    const size_t most = (std::min(word.size(), candidate.size()) + 1) / 3;
    if (distance < best_distance && distance <= most) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string list_choices(const std::vector<std::string>& choices) {
  if (choices.size() < 2) return choices.empty() ? "" : choices.front();
  return fmt::format("{} or {}", fmt::join(choices.begin(), choices.end() - 1, ", "), choices.back());
}

}  // namespace keel
