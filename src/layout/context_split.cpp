#include "layout/context_split.h"

#include <numeric>

namespace keel {
namespace {

void append(std::vector<int64_t>& numbers, Range range) {
  numbers.resize(numbers.size() + range.count);
  std::iota(numbers.end() - range.count, numbers.end(), range.first);
}

}  // namespace

ContextSplit::ContextSplit(std::span<const int64_t> offsets, int64_t ranks, int64_t rows)
    : rows_(rows), dealt_(ranks) {
  const auto length = [&](size_t i) { return offsets[i + 1] - offsets[i]; };
  const auto is_short = [&](size_t i) { return length(i) * kShortDocumentsInShare <= rows; };
  // The tokens that do not divide evenly go round the ranks, so that none ends with two more than another.
  int64_t next_with_more = 0;
  const auto share_out = [&](int64_t tokens) {
    std::vector<int64_t> shares(ranks, tokens / ranks);
    for (int64_t i = 0; i < tokens % ranks; ++i) ++shares[next_with_more++ % ranks];
    return shares;
  };
  int64_t short_tokens = 0;
  for (size_t i = 0; i + 1 < offsets.size(); ++i) short_tokens += is_short(i) ? length(i) : 0;
  std::vector<int64_t> room = share_out(short_tokens);

  int64_t filling = 0;
  int64_t long_documents = 0;
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    if (is_short(i)) {
      for (int64_t left = length(i); left > 0;) {
        while (room[filling] == 0) ++filling;
        const int64_t count = std::min(left, room[filling]);
        deal(count, offsets[i], filling);
        room[filling] -= count;
        left -= count;
      }
      continue;
    }
    const std::vector<int64_t> shares = share_out(length(i));
    // Under a window the first chunk has the least work, so the ranks take turns at it.
    for (int64_t chunk = 0; chunk < 2 * ranks; ++chunk) {
      const int64_t rank = (std::min(chunk, 2 * ranks - 1 - chunk) + long_documents) % ranks;
      deal(even_share(shares[rank], 2, chunk / ranks).count, offsets[i], rank);
    }
    ++long_documents;
  }
  for (int64_t rank = 0; rank < ranks; ++rank)
    deal(rows - dealt_[rank], runs_.empty() ? 0 : runs_.back().tokens.end(), rank);
}

void ContextSplit::deal(int64_t count, int64_t document_start, int64_t rank) {
  if (count == 0) return;
  if (!runs_.empty() && runs_.back().rank == rank && runs_.back().document_start == document_start) {
    runs_.back().tokens.count += count;
  } else {
    runs_.push_back(
        {{runs_.empty() ? 0 : runs_.back().tokens.end(), count}, document_start, rank, dealt_[rank]});
  }
  dealt_[rank] += count;
}

std::vector<int64_t> ContextSplit::tokens_of(int64_t rank) const {
  std::vector<int64_t> tokens;
  for (const Run& run : runs_) {
    if (run.rank == rank) append(tokens, run.tokens);
  }
  return tokens;
}

std::vector<int64_t> ContextSplit::rows_of_tokens() const {
  std::vector<int64_t> rows;
  for (const Run& run : runs_) append(rows, {run.rank * rows_ + run.first_row, run.tokens.count});
  return rows;
}

std::vector<int64_t> ContextSplit::positions() const {
  std::vector<int64_t> positions;
  for (const Run& run : runs_) append(positions, {run.tokens.first - run.document_start, run.tokens.count});
  return positions;
}

ContextSplit::Routes ContextSplit::routes(int64_t rank, int64_t window) const {
  Routes routes{.received_counts = std::vector<int64_t>(dealt_.size())};
  std::vector<std::vector<int64_t>> sent(dealt_.size());
  std::vector<std::pair<int64_t, Range>> arrivals;  // from whom, and where among that rank's rows
  for (auto run = runs_.begin(); run != runs_.end(); ++run) {
    const int64_t first_key = std::max(run->document_start, window > 0 ? run->tokens.first - window + 1 : 0);
    auto source = run;
    while (source->tokens.first > first_key) --source;
    for (; source <= run; ++source) {
      const int64_t skipped = std::max<int64_t>(first_key - source->tokens.first, 0);
      const int64_t count = source->tokens.count - skipped;
      if (source->rank == rank) append(sent[run->rank], {source->first_row + skipped, count});
      if (run->rank != rank) continue;
      int64_t& received = routes.received_counts[source->rank];
      arrivals.emplace_back(source->rank, Range{received, count});
      received += count;
    }
    if (run->rank != rank) continue;
    routes.query_offsets.push_back(run->first_row + run->tokens.count);
    routes.key_offsets.push_back(routes.key_offsets.back() + run->tokens.end() - first_key);
  }
  std::vector<int64_t> starts(dealt_.size());
  std::exclusive_scan(routes.received_counts.begin(), routes.received_counts.end(), starts.begin(),
                      int64_t{0});
  for (const auto& [source, rows] : arrivals)
    append(routes.received_rows, {starts[source] + rows.first, rows.count});
  for (const std::vector<int64_t>& rows : sent) {
    routes.sent_rows.insert(routes.sent_rows.end(), rows.begin(), rows.end());
    routes.sent_counts.push_back(std::ssize(rows));
  }
  return routes;
}

}  // namespace keel
