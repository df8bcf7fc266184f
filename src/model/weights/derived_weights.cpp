#include "model/weights/derived_weights.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "model/adapter_table.h"

namespace keel {
namespace {

using PartsByName = std::map<std::string, Part>;

PartsByName by_name(const std::vector<Part>& parts) {
  PartsByName named;
  for (const Part& part : parts) named.emplace(part.name, part);
  return named;
}

class Reshaped : public WeightSource {
 public:
  Reshaped(SharedWeights weights, const ModelSpec& spec)
      : weights_(std::move(weights)), parts_(by_name(all_parts(spec))), tied_(spec.tied) {}

  void read(const Part& wanted, const Box& box, float* out) const override {
    const Part& part = parts_.at(tied_ && wanted.name == "head.weight" ? "embedding.weight" : wanted.name);
    Box stored = box;
    stored.rows = std::clamp<int64_t>(part.rows - box.first_row, 0, box.rows);
    if (stored.rows > 0) weights_->read(part, stored, out);
    for (int64_t row = stored.rows; row < box.rows; ++row)
      std::copy_n(mean_row(part).begin() + box.first_column, box.columns, out + row * box.columns);
  }

 private:
  const std::vector<double>& mean_row(const Part& part) const {
    const std::scoped_lock lock(mutex_);
    if (const auto found = means_.find(part.name); found != means_.end()) return found->second;
    std::vector<double> mean(part.columns);
    for (const Box& box : row_blocks(part, 0, part.rows)) {
      const std::vector<float> numbers = weights_->read_box(part, box);
      for (size_t first = 0; first < numbers.size(); first += mean.size()) {
        for (size_t i = 0; i < mean.size(); ++i) mean[i] += numbers[first + i];
      }
    }
    for (double& sum : mean) sum /= static_cast<double>(part.rows);
    return means_[part.name] = std::move(mean);
  }

  SharedWeights weights_;
  PartsByName parts_;
  bool tied_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::vector<double>> means_;
};

// row += scale * b A, in blocks of a fixed width that the compiler vectorises.
void add_low_rank_row(float* row, const float* b, const std::vector<float>& a, int64_t columns, float scale) {
  constexpr int64_t kWidth = 32;
  const int64_t rank = std::ssize(a) / columns;
  const auto add_block = [&](int64_t first, auto width) {
    std::array<float, kWidth> sums{};
    for (int64_t k = 0; k < rank; ++k) {
      for (int64_t i = 0; i < width; ++i) sums[i] += b[k] * a[k * columns + first + i];
    }
    for (int64_t i = 0; i < width; ++i) row[first + i] += scale * sums[i];
  };
  int64_t first = 0;
  for (; first + kWidth <= columns; first += kWidth)
    add_block(first, std::integral_constant<int64_t, kWidth>());
  add_block(first, columns - first);
}

class Merged : public WeightSource {
 public:
  Merged(SharedWeights adapted, const ModelSpec& spec)
      : adapted_(std::move(adapted)),
        adapter_(spec.adapter.value_or(AdapterSpec())),
        trained_(by_name(trained_parts(spec))) {
    for (const auto& [name, part] : trained_) {
      if (name.ends_with(".lora_a")) a_by_hub_name_.emplace(part.hub.name, part);
    }
  }

  void read(const Part& part, const Box& box, float* out) const override {
    adapted_->read(part, box, out);
    if (!part.name.ends_with(".weight")) return;
    if (const LoraTarget* target = adapter_.find(part.module())) add_low_rank(*target, part, box, out);
    if (const auto tokens = trained_.find(stem_of(part.name) + ".tokens"); tokens != trained_.end())
      replace_tokens(tokens->second, box, out);
  }

 private:
  void add_low_rank(const LoraTarget& target, const Part& part, const Box& box, float* out) const {
    const Part& a_part = a_by_hub_name_.at(std::string(kPeftPrefix) + target.module + std::string(kPeftA));
    const int64_t each = part.rows / std::max<int64_t>(part.hub.experts, 1);  // the rows that share an A
    for (int64_t first = box.first_row, rows = 0; first < box.first_row + box.rows; first += rows) {
      rows = std::min(each - first % each, box.first_row + box.rows - first);
      const std::vector<float> a = adapted_->read_box(
          a_part, {first / each * target.rank, target.rank, box.first_column, box.columns});
      const std::vector<float> b =
          adapted_->read_box(trained_.at(stem_of(part.name) + ".lora_b"), {first, rows, 0, target.rank});
      for (int64_t row = 0; row < rows; ++row, out += box.columns)
        add_low_rank_row(out, &b[row * target.rank], a, box.columns, static_cast<float>(target.scale));
    }
  }

  void replace_tokens(const Part& tokens, const Box& box, float* out) const {
    const std::vector<int64_t>& ids = adapter_.tokens;
    for (auto id = std::ranges::lower_bound(ids, box.first_row);
         id != ids.end() && *id < box.first_row + box.rows; ++id) {
      adapted_->read(tokens, {id - ids.begin(), 1, box.first_column, box.columns},
                     out + (*id - box.first_row) * box.columns);
    }
  }

  SharedWeights adapted_;
  AdapterSpec adapter_;
  PartsByName trained_, a_by_hub_name_;
};

}  // namespace

std::unique_ptr<WeightSource> reshaped_weights(SharedWeights weights, const ModelSpec& spec) {
  return std::make_unique<Reshaped>(std::move(weights), spec);
}

std::unique_ptr<WeightSource> new_adapter_weights(const SharedWeights& base, const ModelSpec& spec,
                                                  uint64_t seed) {
  const SharedWeights random = random_weights(seed);
  const PartsByName plain = by_name(all_parts(without_adapter(spec)));
  const std::vector<int64_t> tokens = spec.adapter.value_or(AdapterSpec()).tokens;
  return make_weights([=](const Part& part, const Box& box, float* out) {
    if (part.row_sharding != Sharding::kTokens)
      return (plain.contains(part.name) ? base : random)->read(part, box, out);
    const Part& table = plain.at(stem_of(part.name) + ".weight");
    for (int64_t row = 0; row < box.rows; ++row, out += box.columns)
      base->read(table, {tokens[box.first_row + row], 1, box.first_column, box.columns}, out);
  });
}

std::unique_ptr<WeightSource> adapted_weights(const SharedWeights& base, const SharedWeights& adapter,
                                              const ModelSpec& spec) {
  const PartsByName trained = by_name(trained_parts(spec));
  return make_weights([=](const Part& part, const Box& box, float* out) {
    (trained.contains(part.name) ? adapter : base)->read(part, box, out);
  });
}

std::unique_ptr<WeightSource> merged_weights(SharedWeights adapted, const ModelSpec& spec) {
  return std::make_unique<Merged>(std::move(adapted), spec);
}

}  // namespace keel
