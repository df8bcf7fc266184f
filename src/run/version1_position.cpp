#include "run/version1_position.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/units.h"
#include "data/data_recipe.h"
#include "data/mixture.h"
#include "run/run_status.h"

namespace keel {
namespace {

constexpr std::string_view kSourcePrefix = "data.source.";

DataRequest mixture_request(const Json& settings) {
  DataRequest request{.seed = settings.at("seed")};
  request.data.seq_len = settings.at("data.seq_len");
  request.data.temperature = settings.at("data.temperature");
  request.length.global_batch = settings.at("train.global_batch");
  for (const auto& [key, value] : settings.items()) {
    if (key == "train.steps") request.length.steps = value.get<int64_t>();
    if (key == "train.epochs") request.length.epochs = value.get<double>();
    if (key == "train.tokens") request.length.tokens = value.get<int64_t>();
    if (!key.starts_with(kSourcePrefix)) continue;
    SourceRecipe& source = request.data.sources.emplace_back();
    source.name = key.substr(kSourcePrefix.size(), key.rfind('.') - kSourcePrefix.size());
    (key.ends_with(".weight") ? source.weight : source.repeat) = value.get<double>();
  }
  return request;
}

// `identity` reads "documents 2, tokens 24, hash e22c122e86bebd38".
DocumentSet recorded_set(const std::string& name, const std::string& identity, const DataRecipe& data) {
  DocumentSet set{.name = name};
  std::string word;
  std::istringstream(identity) >> word >> set.documents >> word >> word >> set.tokens >> word >> word >>
      set.hash;
  for (const SourceRecipe& source : data.sources) {
    const bool gives_it = name == source.name || name.starts_with(source.name + "-");
    if (gives_it && source.name.size() > set.source.size()) set.source = source.name;
  }
  if (set.tokens <= 0 || set.source.empty()) throw std::out_of_range("the source " + name + " is impossible");
  return set;
}

// Where shares follow the sequences, those of dialogues that are not at hand follow from about.json's shares.
void count_packed_sequences(const Json& about, const DataRecipe& data, std::vector<DocumentSet>& sets) {
  const auto is_unknown = [&](const DocumentSet& set) {
    const auto has_padding = [&](const Json& row) {
      return row.front() == set.name && row.back().get<std::string>().ends_with('%');
    };
    return set.sequences == 0 && std::ranges::any_of(about.at("mixture"), has_padding);
  };
  const auto share_of_a_pass = [&](const DocumentSet& set) {
    return about.at("shares").at(set.name).get<double>() /
           std::ranges::find(data.sources, set.source, &SourceRecipe::name)->repeat.value_or(1);
  };
  const auto known = std::ranges::find_if(
      sets, [&](const DocumentSet& set) { return !is_unknown(set) && share_of_a_pass(set) > 0; });
  if (known == sets.end() || data.temperature != 1 || data.sources.front().weight) return;
  const int64_t sequences = known->sequences > 0 ? known->sequences : ceil_div(known->tokens, data.seq_len);
  for (DocumentSet& set : sets) {
    if (is_unknown(set))
      set.sequences =
          std::llround(share_of_a_pass(set) / share_of_a_pass(*known) * static_cast<double>(sequences));
  }
}

}  // namespace

DataPosition version1_start(const RunFolder& run, const RunRecord& record,
                            const std::vector<DocumentSet>& at_hand) try {
  const DataRequest request = mixture_request(record.settings);
  std::vector<DocumentSet> sets;
  for (const auto& [key, identity] : record.data.items()) {
    DocumentSet& set =
        sets.emplace_back(recorded_set(key.substr(kSourcePrefix.size()), identity, request.data));
    const auto same = std::ranges::find(at_hand, set.hash, &DocumentSet::hash);
    if (same != at_hand.end()) set.sequences = same->sequences;
  }
  if (fs::exists(about_file(run)) && std::ranges::any_of(sets, [&](const DocumentSet& set) {
        return std::ranges::count(at_hand, set.hash, &DocumentSet::hash) == 0;
      }))
    count_packed_sequences(read_json_object(about_file(run)), request.data, sets);
  DataPosition position = plan_mixture(request, sets);
  if (!record.parent) return position;

  // Such a branch entered its own mixture at its parent's count of sequences.
  const int64_t fed = record.parent->step * request.length.global_batch +
                      read_json_object(run.record()).at("parent").at("sequence_shift").get<int64_t>();
  position.last_turn = fed;
  position.advance(fed, request.data.seq_len);
  position.step = record.parent->step;
  return plan_mixture(request, sets, position);
} catch (const Json::exception& error) {
  refuse("{} or its about.json is damaged ({}); restore it from a copy", run.record(), error.what());
} catch (const std::out_of_range& error) {
  refuse("{} is damaged ({}); restore it from a copy", run.record(), error.what());
}

}  // namespace keel
