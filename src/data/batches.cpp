#include "data/batches.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/table.h"
#include "base/units.h"
#include "data/data_recipe.h"
#include "data/interleaving.h"
#include "data/mixture.h"
#include "data/packs.h"
#include "data/token_stream.h"

namespace keel {
namespace {

struct Source {
  DocumentSet set;
  // One of the two.
  std::optional<TokenStream> stream;
  std::optional<Packs> packs;

  // The tokens of a sequence and, for text that goes on, the one after them.
  TokenSlice read(int64_t sequence, int64_t seq_len) const {
    if (packs) return packs->read(sequence);
    return stream->read(sequence * seq_len, std::min(seq_len + 1, set.tokens - sequence * seq_len));
  }
};

// In the order of their names, as in a DataPosition.
std::vector<Source> open_sources(const PreparedData& data) {
  const auto shards = std::make_shared<OpenShards>();
  std::vector<Source> sources;
  sources.reserve(data.training.size());
  for (const DocumentSet& set : data.training) {
    Source& source = sources.emplace_back(Source{.set = set});
    if (set.has_dialogues()) {
      source.packs.emplace(set, data.vocabulary, shards);
    } else {
      source.stream.emplace(set, data, shards);
    }
  }
  std::ranges::sort(sources, {}, [](const Source& source) { return source.set.name; });
  return sources;
}

Sequence pack(const TokenSlice& slice, int64_t length, bool isolate_documents, TokenId padding) {
  Sequence sequence{.input_ids = std::vector<TokenId>(length, padding),
                    .labels = std::vector<TokenId>(length, kNoLabel),
                    .position_ids = std::vector<int32_t>(length),
                    .tokens = std::min(length, std::ssize(slice.ids))};
  const auto is_apart = [&](int64_t i) { return isolate_documents && slice.starts_document[i]; };
  int32_t position = 0;
  for (int64_t i = 0; i < sequence.tokens; ++i) {
    if (is_apart(i)) position = 0;
    sequence.input_ids[i] = slice.ids[i];
    sequence.position_ids[i] = position++;
    if (i + 1 < std::ssize(slice.ids) && !is_apart(i + 1) && (slice.mask.empty() || slice.mask[i + 1] != 0))
      sequence.labels[i] = slice.ids[i + 1];
  }
  std::iota(sequence.position_ids.begin() + sequence.tokens, sequence.position_ids.end(),
            isolate_documents ? 0 : position);
  return sequence;
}

}  // namespace

struct Batches::Plan {
  Plan(const DataRequest& request, const PreparedData& data, const DataPosition& earlier)
      : sources(open_sources(data)),
        start(plan_mixture(request, data.training, earlier)),
        order(start.weights()),
        turns_at_start(order.counts(start.turns)),
        seq_len(request.data.seq_len),
        global_batch(request.length.global_batch),
        isolate_documents(request.data.isolate_documents),
        ends_exactly(request.length.epochs.has_value()),
        padding(data.eos) {}

  // Empty for a filler.
  std::optional<Interleaving::Turn> turn(int64_t index) const {
    index += start.turns - start.step * global_batch;
    if (ends_exactly && index >= start.last_turn) return {};
    return order.turn(index);
  }

  std::vector<Source> sources;
  DataPosition start;
  Interleaving order;
  std::vector<int64_t> turns_at_start;
  int64_t seq_len;
  int64_t global_batch;
  bool isolate_documents;
  bool ends_exactly;
  TokenId padding;
};

Batches::Batches(const DataRequest& request, const PreparedData& data, const DataPosition& earlier)
    : plan_(std::make_shared<Plan>(request, data, earlier)) {}

int64_t Batches::steps() const {
  const DataPosition& start = plan_->start;
  return start.step + ceil_div(start.last_turn - start.turns, plan_->global_batch);
}

Sequence Batches::sequence(int64_t index) const {
  const Plan& plan = *plan_;
  TokenSlice slice;
  if (const std::optional<Interleaving::Turn> turn = plan.turn(index)) {
    const SourcePosition& source = plan.start.sources[turn->source];
    const int64_t earlier = source.drawn + turn->earlier - plan.turns_at_start[turn->source];
    slice = plan.sources[turn->source].read(source.sequence(earlier), plan.seq_len);
  }
  return pack(slice, plan.seq_len, plan.isolate_documents, plan.padding);
}

std::string Batches::source(int64_t index) const {
  const std::optional<Interleaving::Turn> turn = plan_->turn(index);
  return turn ? plan_->sources[turn->source].set.name : "";
}

std::map<std::string, double> Batches::shares() const {
  const std::vector<int64_t> weights = plan_->start.weights();
  const auto total = static_cast<double>(std::accumulate(weights.begin(), weights.end(), int64_t{0}));
  std::map<std::string, double> shares;
  for (const SourcePosition& source : plan_->start.sources)
    shares[source.name] = static_cast<double>(source.weight) / total;
  return shares;
}

std::vector<std::vector<std::string>> Batches::mixture_rows() const {
  const Plan& plan = *plan_;
  const DataPosition& start = plan.start;
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  const auto passes = [&](int64_t drawn, int64_t sequences) {
    const double epochs = ratio(drawn, sequences);
    return epochs < 0.1 ? fmt::format("{:.2g}", epochs) : fmt::format("{:.2f}", epochs);
  };
  const bool goes_on = std::ranges::max(start.sources, {}, &SourcePosition::drawn).drawn > 0;
  const bool has_dialogues =
      std::ranges::any_of(plan.sources, [](const Source& source) { return source.packs.has_value(); });
  std::vector<std::vector<std::string>> rows = {{"source", "documents", "tokens", "share", "epochs"}};
  if (goes_on) rows[0].emplace_back("earlier epochs");
  if (has_dialogues) rows[0].insert(rows[0].end(), {"labels", "padding"});
  const auto add_row = [&](const DocumentSet& set, double share, const SourcePosition& at, int64_t drawn) {
    std::vector<std::string> row = {set.name, format_count(set.documents), format_count(set.tokens),
                                    fmt::format("{:.1f}%", 100 * share), passes(drawn, at.sequences)};
    if (goes_on) row.push_back(passes(at.drawn, at.sequences));
    if (set.has_dialogues()) {
      row.push_back(format_count(set.labels));
      row.push_back(fmt::format("{:.1f}%", 100 * (1 - ratio(set.tokens, set.sequences * plan.seq_len))));
    }
    row.resize(rows[0].size());
    rows.push_back(std::move(row));
  };
  const std::map<std::string, double> parts = shares();
  const std::vector<int64_t> turns_at_end = plan.order.counts(start.last_turn);
  DocumentSet total{.name = "total"};
  SourcePosition all;
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    const DocumentSet& set = plan.sources[i].set;
    add_row(set, parts.at(set.name), start.sources[i], turns_at_end[i] - plan.turns_at_start[i]);
    total.documents += set.documents;
    total.tokens += set.tokens;
    all.sequences += start.sources[i].sequences;
    all.drawn += start.sources[i].drawn;
  }
  if (plan.sources.size() > 1) add_row(total, 1, all, start.last_turn - start.turns);
  return rows;
}

std::string Batches::mixture_table() const { return format_table(mixture_rows()); }

}  // namespace keel
