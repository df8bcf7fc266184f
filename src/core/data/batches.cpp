#include "core/data/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/table.h"
#include "core/base/units.h"
#include "core/data/interleaving.h"
#include "core/data/packs.h"
#include "core/data/permutation.h"
#include "core/data/token_stream.h"

namespace keel {
namespace {

// Keeps every count of tokens within 63 bits.
constexpr double kMostTokens = 1e18;

struct Source {
  DocumentSet set;
  int64_t sequences = 0;  // in an epoch
  uint64_t key = 0;
  // One of the two.
  std::optional<TokenStream> stream;
  std::optional<Packs> packs;

  // The tokens of a sequence and, for text that goes on, the one after them.
  TokenSlice read(int64_t sequence, int64_t seq_len) const {
    if (packs) return packs->read(sequence);
    return stream->read(sequence * seq_len, std::min(seq_len + 1, set.tokens - sequence * seq_len));
  }

  // The share of its sequences that is not padding. That of text is all but a part of its last.
  double fill(int64_t seq_len) const {
    return packs ? static_cast<double>(set.tokens) / static_cast<double>(sequences * seq_len) : 1;
  }
};

// In the order of their names, so that the order in the recipe has no effect.
std::vector<Source> open_sources(const Recipe& recipe, const PreparedData& data) {
  const auto shards = std::make_shared<OpenShards>();
  std::vector<Source> sources;
  sources.reserve(data.training.size());
  for (const DocumentSet& set : data.training) {
    Source& source = sources.emplace_back(Source{.set = set, .key = hash64(set.name, recipe.seed)});
    source.sequences = set.has_dialogues() ? set.sequences : ceil_div(set.tokens, recipe.data.seq_len);
    if (set.has_dialogues()) {
      source.packs.emplace(set, data.vocabulary, shards);
    } else {
      source.stream.emplace(set, data, shards);
    }
  }
  std::ranges::sort(sources, {}, [](const Source& source) { return source.set.name; });
  return sources;
}

const SourceRecipe& recipe_of(const Source& source, const DataRecipe& data) {
  const auto found = std::ranges::find(data.sources, source.set.source, &SourceRecipe::name);
  if (found == data.sources.end()) fail("the recipe has no source \"{}\"", source.set.source);
  return *found;
}

double share_of(const Source& source, const std::vector<Source>& all, const DataRecipe& data) {
  const SourceRecipe& recipe = recipe_of(source, data);
  if (!recipe.weight && data.temperature == 1)
    return static_cast<double>(source.sequences) * recipe.repeat.value_or(1);
  int64_t most_tokens = 0;
  int64_t sibling_tokens = 0;
  for (const Source& other : all) {
    most_tokens = std::max(most_tokens, other.set.tokens);
    if (other.set.source == recipe.name) sibling_tokens += other.set.tokens;
  }
  const auto tokens = static_cast<double>(source.set.tokens);
  if (recipe.weight) return *recipe.weight * (tokens / static_cast<double>(sibling_tokens));
  // Dividing by the largest keeps a low temperature from overflowing.
  return std::pow(tokens / static_cast<double>(most_tokens), 1 / data.temperature);
}

// How many sequences a run has, and the weights by which the sources take turns.
struct Mixture {
  std::vector<int64_t> weights;
  int64_t sequences = 0;
};

int64_t checked_sequences(double sequences, const Recipe& recipe) {
  const double tokens = sequences * static_cast<double>(recipe.data.seq_len);
  if (tokens > kMostTokens) {
    refuse("{}: the run would have {:.3g} tokens, and one may have at most {:g}; shorten it",
           recipe.place("train"), tokens, kMostTokens);
  }
  return std::llround(sequences);
}

Mixture plan_mixture(const std::vector<Source>& sources, const Recipe& recipe) {
  const TrainRecipe& train = recipe.train;
  std::vector<double> shares;
  shares.reserve(sources.size());
  for (const Source& source : sources) shares.push_back(share_of(source, sources, recipe.data));
  Mixture mixture{.weights = whole_weights(shares)};
  const auto batch = static_cast<double>(train.global_batch);
  if (!train.epochs) {
    double padding = 0;
    for (size_t i = 0; i < sources.size(); ++i)
      padding += shares[i] * (1 - sources[i].fill(recipe.data.seq_len));
    padding /= std::accumulate(shares.begin(), shares.end(), 0.0);
    const double step_tokens = static_cast<double>(recipe.data.seq_len) * batch * (1 - padding);
    const double steps = train.steps ? static_cast<double>(*train.steps)
                                     : std::ceil(static_cast<double>(train.tokens.value_or(0)) / step_tokens);
    mixture.sequences = checked_sequences(steps * batch, recipe);
    return mixture;
  }
  if (recipe.data.temperature == 1 && !recipe_of(sources.front(), recipe.data).weight) {
    // With its whole count as its weight, each source ends its epochs exactly as the run ends.
    checked_sequences(*train.epochs * std::accumulate(shares.begin(), shares.end(), 0.0), recipe);
    for (size_t i = 0; i < sources.size(); ++i) {
      mixture.weights[i] = std::llround(*train.epochs * shares[i]);
      mixture.sequences += mixture.weights[i];
    }
  } else {
    double epoch = 0;
    for (const Source& source : sources) epoch += static_cast<double>(source.sequences);
    mixture.sequences = checked_sequences(*train.epochs * epoch, recipe);
  }
  if (mixture.sequences == 0) {
    refuse("{}: train.epochs = {} is less than one sequence of this data; raise it",
           recipe.place("train.epochs"), *train.epochs);
  }
  return mixture;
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
  Plan(const Recipe& recipe, const PreparedData& data, int64_t sequence_shift)
      : sources(open_sources(recipe, data)),
        mixture(plan_mixture(sources, recipe)),
        order(mixture.weights),
        seq_len(recipe.data.seq_len),
        global_batch(recipe.train.global_batch),
        isolate_documents(recipe.data.isolate_documents),
        ends_exactly(recipe.train.epochs.has_value()),
        padding(data.eos),
        shift(sequence_shift) {
    if (recipe.train.steps) mixture.sequences += shift;
  }

  bool is_filler(int64_t index) const { return ends_exactly && index >= mixture.sequences; }

  std::vector<Source> sources;
  Mixture mixture;
  Interleaving order;
  int64_t seq_len;
  int64_t global_batch;
  bool isolate_documents;
  bool ends_exactly;
  TokenId padding;
  int64_t shift;
};

Batches::Batches(const Recipe& recipe, const PreparedData& data, int64_t sequence_shift)
    : plan_(std::make_shared<Plan>(recipe, data, sequence_shift)) {}

int64_t Batches::steps() const {
  return ceil_div(plan_->mixture.sequences - plan_->shift, plan_->global_batch);
}

Sequence Batches::sequence(int64_t index) const {
  const Plan& plan = *plan_;
  index += plan.shift;
  TokenSlice slice;
  if (!plan.is_filler(index)) {
    const Interleaving::Turn turn = plan.order.turn(index);
    const Source& source = plan.sources[turn.source];
    const uint64_t epoch_key = random_bits(source.key, turn.earlier / source.sequences);
    slice = source.read(permuted(turn.earlier % source.sequences, source.sequences, epoch_key), plan.seq_len);
  }
  return pack(slice, plan.seq_len, plan.isolate_documents, plan.padding);
}

std::string Batches::source(int64_t index) const {
  index += plan_->shift;
  return plan_->is_filler(index) ? "" : plan_->sources[plan_->order.turn(index).source].set.name;
}

std::map<std::string, double> Batches::shares() const {
  const std::vector<int64_t>& weights = plan_->mixture.weights;
  const auto total = static_cast<double>(std::accumulate(weights.begin(), weights.end(), int64_t{0}));
  std::map<std::string, double> shares;
  for (size_t i = 0; i < weights.size(); ++i)
    shares[plan_->sources[i].set.name] = static_cast<double>(weights[i]) / total;
  return shares;
}

std::vector<std::vector<std::string>> Batches::mixture_rows() const {
  const Plan& plan = *plan_;
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  const std::map<std::string, double> parts = shares();
  const std::vector<int64_t> drawn = plan.order.counts(plan.mixture.sequences);
  std::vector<std::vector<std::string>> rows = {{"source", "documents", "tokens", "share", "epochs"}};
  const bool has_dialogues =
      std::ranges::any_of(plan.sources, [](const Source& source) { return source.packs.has_value(); });
  if (has_dialogues) rows[0].insert(rows[0].end(), {"labels", "padding"});
  const auto add_row = [&](const DocumentSet& set, double share, double epochs) {
    rows.push_back({set.name, format_count(set.documents), format_count(set.tokens),
                    fmt::format("{:.1f}%", 100 * share),
                    epochs < 0.1 ? fmt::format("{:.2g}", epochs) : fmt::format("{:.2f}", epochs)});
    if (!has_dialogues) return;
    rows.back().resize(rows[0].size());
    if (!set.has_dialogues()) return;
    rows.back().end()[-2] = format_count(set.labels);
    rows.back().back() = fmt::format("{:.1f}%", 100 * (1 - ratio(set.tokens, set.sequences * plan.seq_len)));
  };
  DocumentSet total{.name = "total"};
  int64_t epoch_sequences = 0;
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    const Source& source = plan.sources[i];
    add_row(source.set, parts.at(source.set.name), ratio(drawn[i], source.sequences));
    total.documents += source.set.documents;
    total.tokens += source.set.tokens;
    epoch_sequences += source.sequences;
  }
  if (plan.sources.size() > 1) add_row(total, 1, ratio(plan.mixture.sequences, epoch_sequences));
  return rows;
}

std::string Batches::mixture_table() const { return format_table(mixture_rows()); }

}  // namespace keel
