// Part of simd.cpp: the gated delta rule, a task for each key head of each segment. portable/delta_rule.cpp
// has the formulas, and the same names. Here the chunks start with the segment, so no other changes its bits.

namespace keel::simd::HWY_NAMESPACE {

inline constexpr int64_t kDeltaChunk = 32;

// Rows of whole vectors in a thread's scratch memory. Those of a head end in zeros.
struct Panel {
  float* data = nullptr;
  int64_t width = 0;

  float* operator[](int64_t row) const { return data + row * width; }
  Panel from(int64_t row) const { return {(*this)[row], width}; }
  Factor plain() const { return {data, width, 1}; }
  Factor turned() const { return {data, 1, width}; }

  void multiply(Factor a, Panel b, int64_t rows, int64_t depth, bool accumulate = false) const {
    multiply_small({a, b.data, b.width, data, width, depth, accumulate}, rows, width / kLanes);
  }
  void set_transposed(Panel source, int64_t rows) const {
    transpose(source.data, source.width, rows, source.width, data, width);
  }
  // Its row becomes a * x + b * y.
  void blend(int64_t row, float a, const float* x, float b, const float* y) const {
    float* to = (*this)[row];
    for (int64_t i = 0; i < width; i += kLanes)
      store(hn::MulAdd(all(a), load(x + i), all(b) * load(y + i)), to + i);
  }
  void scale(int64_t row, float a, const float* x) const { blend(row, a, x, 0, x); }
};

inline float dot(const float* a, const float* b, int64_t size) {
  return sum_over(size, [=](auto at) HWY_ATTR { return at.read(a) * at.read(b); });
}

class DeltaTask {
 public:
  DeltaTask(const DeltaRuleCall& call, Range tokens, int64_t key_head, bool has_backward)
      : call_(call),
        tokens_(tokens),
        key_head_(key_head),
        group_(call.shape.value_heads / call.shape.key_heads),
        keys_(padded_head_dim(call.shape.key_dim)),
        values_(padded_head_dim(call.shape.value_dim)),
        query_scale_(1 / std::sqrt(static_cast<float>(call.shape.key_dim))) {
    // The backward pass keeps each chunk's state and U.
    const int64_t kept = has_backward ? round_up(tokens.count, kDeltaChunk) : 0;
    struct Wanted {
      Panel* panel;
      int64_t rows, width;
    };
    std::vector<Wanted> wanted = {{&query_, tokens.count, keys_},
                                  {&key_, tokens.count, keys_},
                                  {&d_query_, kept, keys_},
                                  {&d_key_, kept, keys_},
                                  {&lengths_, 2, round_up(tokens.count, 16)},
                                  {&states_, (kept / kDeltaChunk + 1) * keys_, values_},
                                  {&d_state_, keys_, values_},
                                  {&turned_state_, values_, keys_},
                                  {&written_, kept + kDeltaChunk, values_},
                                  {&turned_, std::max(keys_, values_), kDeltaChunk}};
    for (Panel* panel : {&decay_, &key_products_, &system_, &scores_, &d_system_, &d_scores_})
      wanted.push_back({panel, kDeltaChunk, kDeltaChunk});
    for (Panel* panel : {&scaled_, &by_output_, &by_erasing_, &by_next_})
      wanted.push_back({panel, kDeltaChunk, keys_});
    for (Panel* panel : {&value_, &out_, &d_right_}) wanted.push_back({panel, kDeltaChunk, values_});
    int64_t floats = 0;
    for (const Wanted& one : wanted) floats += one.rows * one.width;
    float* free = thread_scratch(floats);
    for (const Wanted& one : wanted)
      *one.panel = {std::exchange(free, free + one.rows * one.width), one.width};

    load_unit_rows(call.rows.query, query_scale_, query_, lengths_[0]);
    load_unit_rows(call.rows.key, 1, key_, lengths_[1]);
  }

  void forward(float* states) {
    const auto [key_heads, value_heads, key_dim, value_dim] = call_.shape;
    for (head_ = key_head_ * group_; head_ < (key_head_ + 1) * group_; ++head_) {
      std::fill_n(states_.data, keys_ * values_, 0.0F);
      float* stored = states == nullptr ? nullptr : states + head_ * key_dim * value_dim;
      for (int64_t i = 0; stored != nullptr && i < key_dim; ++i)
        std::copy_n(stored + i * value_dim, value_dim, states_[i]);
      for (first_ = 0; first_ < tokens_.count; first_ += kDeltaChunk) {
        prepare(true);
        solve(states_, written_);
        out_.multiply(query_.from(first_).plain(), states_, size_, keys_);
        for (int64_t i = 0; i < size_; ++i) out_.scale(i, from_start_[i], out_[i]);
        out_.multiply(scores_.plain(), written_, size_, size_, true);
        for (int64_t i = 0; i < size_; ++i) write_row(value_rows(call_.rows.out), i, out_[i]);
        advance(states_, written_, states_);
      }
      for (int64_t i = 0; stored != nullptr && i < key_dim; ++i)
        std::copy_n(states_[i], value_dim, stored + i * value_dim);
    }
  }

  void backward(const DeltaRuleRows& gradients) {
    for (const Panel sums : {d_query_, d_key_}) std::fill_n(sums.data, tokens_.count * keys_, 0.0F);
    const auto state = [&](int64_t token) { return states_.from(token / kDeltaChunk * keys_); };
    for (head_ = key_head_ * group_; head_ < (key_head_ + 1) * group_; ++head_) {
      for (const Panel start : {states_, d_state_}) std::fill_n(start.data, keys_ * values_, 0.0F);
      for (first_ = 0; first_ < tokens_.count; first_ += kDeltaChunk) {
        prepare(false);
        solve(state(first_), written_.from(first_));
        advance(state(first_), written_.from(first_), state(first_ + kDeltaChunk));
      }
      while ((first_ -= kDeltaChunk) >= 0) {
        prepare(true);
        chunk_backward(state(first_), written_.from(first_), gradients);
      }
    }
    store_unit_gradient(d_query_, query_, query_scale_, lengths_[0], gradients.query);
    store_unit_gradient(d_key_, key_, 1, lengths_[1], gradients.key);
  }

 private:
  using Column = std::array<float, kDeltaChunk>;

  Matrix key_rows(const Matrix& all) const {
    return all.part(tokens_.first, tokens_.count, key_head_ * call_.shape.key_dim, call_.shape.key_dim);
  }
  Matrix value_rows(const Matrix& all) const {
    return all.part(tokens_.first + first_, size_, head_ * call_.shape.value_dim, call_.shape.value_dim);
  }
  float& number(const Matrix& by_head, int64_t row) const {
    return static_cast<float*>(by_head.row(tokens_.first + first_ + row))[head_];
  }
  static void load_rows(const Matrix& rows, Panel to) {
    for (int64_t i = 0; i < rows.rows; ++i) {
      copy_row(rows, i, to[i]);
      std::fill(to[i] + rows.columns, to[i + 1], 0.0F);
    }
  }

  void load_unit_rows(const Matrix& all, float scale, Panel to, float* inverse_lengths) const {
    load_rows(key_rows(all), to);
    for (int64_t i = 0; i < tokens_.count; ++i) {
      inverse_lengths[i] = 1 / std::sqrt(dot(to[i], to[i], keys_) + kUnitLengthEps);
      to.scale(i, scale * inverse_lengths[i], to[i]);
    }
  }

  void store_unit_gradient(Panel sums, Panel rows, float scale, const float* inverse_lengths,
                           const Matrix& to) const {
    for (int64_t i = 0; i < tokens_.count; ++i) {
      sums.blend(i, scale * inverse_lengths[i], sums[i],
                 -dot(sums[i], rows[i], keys_) / scale * inverse_lengths[i], rows[i]);
      write_row(key_rows(to), i, sums[i]);
    }
  }

  // Multiplies the first `count` numbers of a square's row by the decays, and zeroes the rest.
  void decay_row(Panel square, int64_t row, int64_t count) const {
    for (int64_t j = 0; j < kDeltaChunk; j += kLanes) {
      const auto is_kept = hn::FirstN(kFloats, std::max<int64_t>(count - j, 0));
      store(hn::IfThenElseZero(is_kept, load(square[row] + j) * load(decay_[row] + j)), square[row] + j);
    }
  }

  // What does not depend on the state.
  void prepare(bool with_scores) {
    size_ = std::min(kDeltaChunk, tokens_.count - first_);
    load_rows(value_rows(call_.rows.value), value_);
    Column sums{};
    for (int64_t i = 0; i < size_; ++i) {
      beta_[i] = number(call_.rows.beta, i);
      sums[i] = (i > 0 ? sums[i - 1] : 0) + number(call_.rows.log_decay, i);
    }
    for (int64_t j = 0; j < kDeltaChunk; j += kLanes) {
      store(exponential(load(&sums[j])), &from_start_[j]);
      for (int64_t i = 0; i < size_; ++i)
        store(exponential(hn::Min(all(sums[i]) - load(&sums[j]), all(0))), decay_[i] + j);
    }
    turned_.set_transposed(key_.from(first_), size_);
    key_products_.multiply(key_.from(first_).plain(), turned_, size_, keys_);
    if (with_scores) scores_.multiply(query_.from(first_).plain(), turned_, size_, keys_);
    for (int64_t i = 0; i < size_; ++i) {
      decay_row(key_products_, i, i);
      system_.scale(i, -beta_[i], key_products_[i]);
      if (with_scores) decay_row(scores_, i, i + 1);
    }
  }

  void solve(Panel state, Panel written) const {
    written.multiply(key_.from(first_).plain(), state, size_, keys_);
    for (int64_t i = 0; i < size_; ++i) {
      written.blend(i, beta_[i], value_[i], -beta_[i] * from_start_[i], written[i]);
      written.from(i).multiply(system_.from(i).plain(), written, 1, i, true);
    }
  }

  // Leaves the rows of the chunk, each times its factor, in scaled_.
  void scale_rows(Panel rows, const float* factors) const {
    for (int64_t i = 0; i < size_; ++i) scaled_.scale(i, factors[i], rows[first_ + i]);
  }
  const float* to_end() const { return decay_[size_ - 1]; }
  float whole_decay() const { return from_start_[size_ - 1]; }

  void advance(Panel state, Panel written, Panel next) const {
    for (int64_t i = 0; i < keys_; ++i) next.scale(i, whole_decay(), state[i]);
    scale_rows(key_, to_end());
    next.multiply(scaled_.turned(), written, keys_, size_, true);
  }

  // Turns d_state_ from the gradient of the state after the chunk into that of the one before it.
  void chunk_backward(Panel state, Panel written, const DeltaRuleRows& gradients) {
    const Panel upstream = out_;
    load_rows(value_rows(gradients.out), upstream);
    scale_rows(key_, to_end());
    d_right_.multiply(scaled_.plain(), d_state_, size_, keys_);
    d_right_.multiply(scores_.turned(), upstream, size_, size_, true);
    for (int64_t i = size_ - 2; i >= 0; --i)
      d_right_.from(i).multiply(system_.from(i + 1).turned().from(i, 0), d_right_.from(i + 1), 1,
                                size_ - 1 - i, true);

    turned_.set_transposed(written, size_);
    d_system_.multiply(d_right_.plain(), turned_, size_, values_);
    d_scores_.multiply(upstream.plain(), turned_, size_, values_);
    turned_state_.set_transposed(state, keys_);
    by_output_.multiply(upstream.plain(), turned_state_, size_, values_);
    by_erasing_.multiply(d_right_.plain(), turned_state_, size_, values_);
    turned_state_.set_transposed(d_state_, keys_);
    by_next_.multiply(written.plain(), turned_state_, size_, values_);
    store_gate_gradients(whole_decay() * dot(d_state_.data, state.data, keys_ * values_), gradients);
    add_query_and_key_gradients();

    for (int64_t i = 0; i < keys_; ++i) d_state_.scale(i, whole_decay(), d_state_[i]);
    scale_rows(query_, from_start_.data());
    d_state_.multiply(scaled_.turned(), upstream, keys_, size_, true);
    for (int64_t i = 0; i < size_; ++i) {
      d_right_.scale(i, beta_[i], d_right_[i]);
      write_row(value_rows(gradients.value), i, d_right_[i]);
      scaled_.scale(i, -from_start_[i], key_[first_ + i]);
    }
    d_state_.multiply(scaled_.turned(), d_right_, keys_, size_, true);
  }

  void store_gate_gradients(float through, const DeltaRuleRows& gradients) const {
    Column d_sums{};
    for (int64_t i = 0; i < size_; ++i) {
      const float erasing = from_start_[i] * dot(key_[first_ + i], by_erasing_[i], keys_);
      number(gradients.beta, i) =
          dot(d_right_[i], value_[i], values_) - erasing - dot(d_system_[i], key_products_[i], i);
      d_sums[i] = from_start_[i] * dot(query_[first_ + i], by_output_[i], keys_) - beta_[i] * erasing;
      const float row_sum = sum_over(i, [&](auto at) HWY_ATTR {
        const Vector pairs =
            at.read(d_scores_[i]) * at.read(scores_[i]) + at.read(d_system_[i]) * at.read(system_[i]);
        at.write(d_sums.data(), at.read(d_sums.data()) - pairs);
        return pairs;
      });
      d_sums[i] += row_sum;
    }
    for (int64_t i = size_ - 2; i >= 0; --i) d_sums[i] += d_sums[i + 1];
    for (int64_t i = 0; i < size_; ++i) {
      number(gradients.log_decay, i) = d_sums[i] + through;
      through += to_end()[i] * dot(key_[first_ + i], by_next_[i], keys_);
    }
  }

  void add_query_and_key_gradients() const {
    const Panel d_query = d_query_.from(first_);
    const Panel d_key = d_key_.from(first_);
    for (int64_t i = 0; i < size_; ++i) {
      decay_row(d_scores_, i, i + 1);
      decay_row(d_system_, i, i);
      d_system_.scale(i, -beta_[i], d_system_[i]);
      for (int64_t j = 0; j < i; ++j) d_system_[j][i] = d_system_[i][j];
      d_query.blend(i, 1, d_query[i], from_start_[i], by_output_[i]);
      d_key.blend(i, 1, d_key[i], to_end()[i], by_next_[i]);
      d_key.blend(i, 1, d_key[i], -beta_[i] * from_start_[i], by_erasing_[i]);
    }
    d_query.multiply(d_scores_.plain(), key_.from(first_), size_, size_, true);
    d_key.multiply(d_scores_.turned(), query_.from(first_), size_, size_, true);
    d_key.multiply(d_system_.plain(), key_.from(first_), size_, size_, true);
  }

  const DeltaRuleCall& call_;
  Range tokens_;
  int64_t key_head_, group_;
  int64_t keys_, values_;  // the padded sizes of a head
  float query_scale_;
  int64_t head_ = 0;   // the value head in hand
  int64_t first_ = 0;  // and the chunk, within the segment
  int64_t size_ = 0;

  // Of the whole segment.
  Panel query_, key_, d_query_, d_key_, lengths_, states_, written_;
  // Of the chunk. system_ is -A.
  Panel value_, out_, decay_, key_products_, system_, scores_, scaled_, turned_, turned_state_;
  Panel d_state_, d_right_, d_system_, d_scores_, by_output_, by_erasing_, by_next_;
  Column beta_{}, from_start_{};
};

template <class Run>
void run_delta_tasks(const DeltaRuleCall& call, bool has_backward, Run run) {
  std::vector<Range> segments;
  for (int64_t token = 0; token < call.rows.key.rows; ++token) {
    if (token == 0 || call.positions[token] == 0) segments.push_back({token, 0});
    ++segments.back().count;
  }
  std::ranges::sort(segments, std::greater(), &Range::count);
  const int64_t heads = call.shape.key_heads;
  run_tasks(std::ssize(segments) * heads, [&](int64_t index) HWY_ATTR {
    DeltaTask task(call, segments[index / heads], index % heads, has_backward);
    run(task);
  });
}

inline void gated_delta_rule(const DeltaRuleCall& call, float* state) {
  run_delta_tasks(call, false, [&](DeltaTask& task) HWY_ATTR { task.forward(state); });
}

inline void gated_delta_rule_backward(const DeltaRuleCall& call, const DeltaRuleRows& gradients) {
  run_delta_tasks(call, true, [&](DeltaTask& task) HWY_ATTR { task.backward(gradients); });
}

}  // namespace keel::simd::HWY_NAMESPACE
