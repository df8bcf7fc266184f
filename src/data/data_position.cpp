#include "data/data_position.h"

#include <algorithm>
#include <ranges>

#include "base/hash.h"
#include "base/json.h"
#include "data/order.h"

namespace keel {

static void to_json(Json& value, const Reordering& reordering) {
  value = {{"from", reordering.from}};
  if (reordering.key) value["key"] = *reordering.key;
}

static void from_json(const Json& value, Reordering& reordering) {
  reordering.from = value.at("from");
  if (value.contains("key")) reordering.key = value["key"].get<uint64_t>();
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourcePosition, name, content, sequences, weight, key, drawn, uncounted,
                                   reordered_pass, reorderings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataPosition, step, tokens, turns, last_turn, sources, resting)

namespace {

void reorder_unfinished_pass(SourcePosition& source, std::optional<uint64_t> key) {
  const int64_t pass = source.drawn / source.sequences;
  if (source.reorderings.empty() || source.reordered_pass != pass)
    source.reorderings = {{0, random_bits(source.key, pass)}};
  source.reordered_pass = pass;
  source.reorderings.push_back({source.drawn % source.sequences, key});
}

bool is_possible(const SourcePosition& source) {
  const auto is_within = [&](const Reordering& one) { return one.from >= 0 && one.from < source.sequences; };
  return source.sequences > 0 && source.weight >= 0 && source.uncounted >= 0 &&
         source.drawn >= source.uncounted && std::ranges::all_of(source.reorderings, is_within);
}

}  // namespace

int64_t SourcePosition::sequence(int64_t earlier) const {
  const int64_t pass = earlier / sequences;
  int64_t place = earlier % sequences;
  if (reorderings.empty() || pass != reordered_pass)
    return permuted(place, sequences, random_bits(key, pass));
  for (const auto& [from, shuffle] : reorderings | std::views::reverse) {
    if (!shuffle) {
      place = (place + from) % sequences;
    } else if (place >= from) {
      place = from + permuted(place - from, sequences - from, *shuffle);
    }
  }
  return place;
}

void SourcePosition::rekey(uint64_t new_key) {
  if (new_key == key) return;
  if (drawn % sequences > 0) reorder_unfinished_pass(*this, random_bits(new_key, drawn / sequences));
  key = new_key;
}

void SourcePosition::restart_pass() {
  if (drawn % sequences > 0) reorder_unfinished_pass(*this, std::nullopt);
  drawn -= drawn % sequences;
}

std::vector<int64_t> DataPosition::weights() const {
  std::vector<int64_t> all;
  std::ranges::transform(sources, std::back_inserter(all), &SourcePosition::weight);
  return all;
}

void DataPosition::advance(int64_t count, int64_t seq_len) {
  const Interleaving order(weights());
  const std::vector<int64_t> before = order.counts(turns);
  turns = std::min(turns + count, last_turn);
  tokens += count * seq_len;
  const std::vector<int64_t> after = order.counts(turns);
  for (size_t i = 0; i < sources.size(); ++i) sources[i].drawn += after[i] - before[i];
}

void DataPosition::count_anew(bool restarts_passes) {
  step = tokens = 0;
  for (std::vector<SourcePosition>* some : {&sources, &resting}) {
    for (SourcePosition& source : *some) {
      if (restarts_passes) source.restart_pass();
      source.uncounted = source.drawn;
    }
  }
}

Json to_json(const DataPosition& position) { return position; }

DataPosition data_position_from_json(const Json& value) {
  auto position = value.get<DataPosition>();
  const auto has_turns = [](const SourcePosition& source) { return source.weight > 0; };
  if (position.turns < 0 || position.last_turn < position.turns ||
      !std::ranges::all_of(position.sources, is_possible) ||
      !std::ranges::all_of(position.resting, is_possible) ||
      std::ranges::none_of(position.sources, has_turns))
    throw std::out_of_range("its position in the data is impossible");
  return position;
}

}  // namespace keel
