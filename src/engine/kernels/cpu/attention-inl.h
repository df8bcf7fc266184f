// Part of simd.cpp: attention, a task for each head of each stretch of tokens. Scores are held transposed, a
// key a row and a query a lane, so that the softmax needs no sums across lanes and keys and values need no
// transposing.

namespace keel::simd::HWY_NAMESPACE {

inline constexpr int64_t kBandQueries = 64;
inline constexpr int64_t kBlockKeys = 96;
// A score that nothing sees. It is finite, so that differences are never NaN.
inline constexpr float kHidden = -1e30F;

class HeadTask {
 public:
  HeadTask(const AttentionCall& call, int64_t stretch, int64_t head)
      : call_(call),
        head_(head),
        first_token_(call.offsets[stretch]),
        tokens_(call.offsets[stretch + 1] - first_token_),
        dim_(call.shape.head_dim),
        width_(padded_head_dim(dim_)),
        window_(call.shape.window > 0 ? call.shape.window : tokens_) {
    free_ = thread_scratch(2 * tokens_ * width_ + (5 * width_ + 2 * kBlockKeys + 2) * kBandQueries);
    keys_ = take(tokens_ * width_);
    values_ = take(tokens_ * width_);
    const int64_t kv_head = head / (call.shape.heads / call.shape.kv_heads);
    const Matrix keys = call.key.part(first_token_, tokens_, kv_head * dim_, dim_);
    const Matrix values = call.value.part(first_token_, tokens_, kv_head * dim_, dim_);
    for (int64_t token = 0; token < tokens_; ++token) {
      copy_row(keys, token, keys_ + token * width_);
      copy_row(values, token, values_ + token * width_);
    }
  }

  void forward() {
    const Band query = take_band();
    const Band out = take_band();
    float* scores = take(kBlockKeys * kBandQueries);
    float* peaks = take(kBandQueries);
    float* totals = take(kBandQueries);
    while (next_band()) {
      load_band(call_.query, static_cast<float>(call_.shape.scale), query);
      std::fill_n(out.columns, dim_ * kBandQueries, 0.0F);
      std::fill_n(peaks, kBandQueries, kHidden);
      std::fill_n(totals, kBandQueries, 0.0F);
      for_each_block([&](int64_t key, int64_t keys) HWY_ATTR {
        score(query, key, keys, scores);
        for (int64_t lane = 0; lane < queries_; lane += kLanes) {
          extend_softmax(scores + lane, keys, peaks + lane, totals + lane, out.columns + lane);
        }
        gather(values_ + key * width_, keys, scores, out);
      });
      for (int64_t i = 0; i < queries_; ++i) {
        log_sum_exp()[i] = peaks[i] + std::log(totals[i]);
        totals[i] = 1 / totals[i];
      }
      store_band(out, totals, call_.out);
    }
  }

  // Leaves this head's share of the keys' and values' gradients in the workspace.
  void backward(const AttentionGradients& gradients) {
    const Band query = take_band();
    const Band upstream = take_band();
    const Band query_gradient{query.rows, take(width_ * kBandQueries)};
    float* shares = take(kBlockKeys * kBandQueries);
    float* slopes = take(kBlockKeys * kBandQueries);
    float* logs = take(kBandQueries);
    float* means = take(kBandQueries);
    float* key_sums = gradients.workspace + (head_ * call_.query.rows + first_token_) * width_;
    float* value_sums = key_sums + call_.shape.heads * call_.query.rows * width_;
    std::fill_n(key_sums, tokens_ * width_, 0.0F);
    std::fill_n(value_sums, tokens_ * width_, 0.0F);
    const auto scale = static_cast<float>(call_.shape.scale);
    while (next_band()) {
      load_band(call_.query, scale, query);
      load_band(gradients.out, 1, upstream);
      std::fill_n(logs, kBandQueries, 0.0F);
      std::fill_n(means, kBandQueries, 0.0F);
      for (int64_t i = 0; i < queries_; ++i) {
        const float* out = read_row(band_of(call_.out), i, query_gradient.columns);
        means[i] = sum_over(
            dim_, [&](auto at) HWY_ATTR { return at.read(out) * at.read(upstream.rows + i * width_); });
        logs[i] = log_sum_exp()[i];
      }
      std::fill_n(query_gradient.columns, dim_ * kBandQueries, 0.0F);
      for_each_block([&](int64_t key, int64_t keys) HWY_ATTR {
        score(query, key, keys, shares);
        compare(values_ + key * width_, keys, upstream, slopes);
        for (int64_t lane = 0; lane < queries_; lane += kLanes) {
          for (int64_t i = lane; i < keys * kBandQueries; i += kBandQueries) {
            const Vector share = exponential(load(shares + i) - load(logs + lane));
            store(share, shares + i);
            store(share * (load(slopes + i) - load(means + lane)), slopes + i);
          }
        }
        scatter(shares, keys, upstream, value_sums + key * width_);
        scatter(slopes, keys, query, key_sums + key * width_);
        gather(keys_ + key * width_, keys, slopes, query_gradient);
      });
      std::fill_n(means, kBandQueries, scale);
      store_band(query_gradient, means, gradients.query);
    }
  }

 private:
  // A vector for each of the band's queries, both ways round.
  struct Band {
    float* rows;     // [kBandQueries, width_]
    float* columns;  // [dim_, kBandQueries]
  };

  float* take(int64_t floats) { return std::exchange(free_, free_ + floats); }
  Band take_band() { return {take(kBandQueries * width_), take(width_ * kBandQueries)}; }

  bool next_band() {
    first_query_ += queries_;
    queries_ = std::min(kBandQueries, tokens_ - first_query_);
    return queries_ > 0;
  }

  Matrix band_of(const Matrix& matrix) const {
    return matrix.part(first_token_ + first_query_, queries_, head_ * dim_, dim_);
  }
  float* log_sum_exp() const {
    return call_.log_sum_exp + head_ * call_.query.rows + first_token_ + first_query_;
  }

  // Only the keys that some query of the band sees are visited.
  template <class Visit>
  void for_each_block(Visit visit) const {
    const int64_t end = first_query_ + queries_;
    for (int64_t key = std::max<int64_t>(first_query_ - window_ + 1, 0); key < end; key += kBlockKeys) {
      visit(key, std::min(kBlockKeys, end - key));
    }
  }

  void load_band(const Matrix& matrix, float scale, const Band& band) const {
    const int64_t lanes = round_up(queries_, kLanes);
    std::fill_n(band.rows, lanes * width_, 0.0F);
    for (int64_t i = 0; i < queries_; ++i) copy_row(band_of(matrix), i, band.rows + i * width_);
    for (int64_t i = 0; i < queries_ * width_; i += kLanes)
      store(load(band.rows + i) * all(scale), band.rows + i);
    transpose(band.rows, width_, lanes, width_, band.columns, kBandQueries);
  }

  // Stores the band's columns, each times its query's scale.
  void store_band(const Band& band, const float* scales, const Matrix& matrix) const {
    transpose(band.columns, kBandQueries, dim_, round_up(queries_, kLanes), band.rows, width_);
    for (int64_t i = 0; i < queries_; ++i) {
      float* row = band.rows + i * width_;
      for_each_vector(dim_, [&](auto at) HWY_ATTR { at.write(row, at.read(row) * all(scales[i])); });
      write_row(band_of(matrix), i, row);
    }
  }

  // block[key, query] = rows[key] . band[query]
  void compare(const float* rows, int64_t keys, const Band& band, float* block) const {
    multiply_small({{rows, width_, 1}, band.columns, kBandQueries, block, kBandQueries, dim_, false}, keys,
                   ceil_div(queries_, kLanes));
  }

  // band[query] += sum over keys of block[key, query] * rows[key]
  void gather(const float* rows, int64_t keys, const float* block, const Band& band) const {
    multiply_small({{rows, 1, width_}, block, kBandQueries, band.columns, kBandQueries, keys, true}, dim_,
                   ceil_div(queries_, kLanes));
  }

  // rows[key] += sum over queries of block[key, query] * band[query]
  void scatter(const float* block, int64_t keys, const Band& band, float* rows) const {
    multiply_small({{block, kBandQueries, 1}, band.rows, width_, rows, width_, queries_, true}, keys,
                   ceil_div(dim_, kLanes));
  }

  void score(const Band& query, int64_t first_key, int64_t keys, float* scores) const {
    compare(keys_ + first_key * width_, keys, query, scores);
    const auto window = hn::Set(kBits, static_cast<uint32_t>(window_));
    for (int64_t key = 0; key < keys; ++key) {
      const int64_t nearest = first_query_ - first_key - key;
      if (nearest >= 0 && nearest + queries_ <= window_) continue;
      for (int64_t lane = 0; lane < queries_; lane += kLanes) {
        // A later key's distance wraps round to a huge one.
        const auto seen = hn::Iota(kBits, static_cast<uint32_t>(nearest + lane)) < window;
        float* at = scores + key * kBandQueries + lane;
        store(hn::IfThenElse(hn::RebindMask(kFloats, seen), load(at), all(kHidden)), at);
      }
    }
  }

  // For one vector of queries: turns scores into weights relative to the highest so far, and rescales what
  // was summed under an earlier peak. That also wipes out what a query summed before it saw its first key.
  void extend_softmax(float* scores, int64_t keys, float* peaks, float* totals, float* sums) const {
    Vector peak = load(peaks);
    for (int64_t key = 0; key < keys; ++key) peak = hn::Max(peak, load(scores + key * kBandQueries));
    const Vector shrink = exponential(load(peaks) - peak);
    Vector total = all(0);
    for (float* at = scores; at < scores + keys * kBandQueries; at += kBandQueries) {
      const Vector weight = exponential(load(at) - peak);
      total += weight;
      store(weight, at);
    }
    store(peak, peaks);
    store(hn::MulAdd(load(totals), shrink, total), totals);
    for (float* at = sums; at < sums + dim_ * kBandQueries; at += kBandQueries) store(load(at) * shrink, at);
  }

  const AttentionCall& call_;
  int64_t head_, first_token_, tokens_, dim_, width_, window_;
  int64_t first_query_ = 0;
  int64_t queries_ = 0;
  float* free_ = nullptr;
  float* keys_ = nullptr;  // [tokens_, width_]
  float* values_ = nullptr;
};

// The longest stretches go first, so that the threads end together.
template <class Visit>
void for_each_head(const AttentionCall& call, Visit visit) {
  std::vector<int64_t> stretches(call.offsets.size() - 1);
  std::iota(stretches.begin(), stretches.end(), 0);
  std::ranges::sort(stretches, {}, [&](int64_t i) { return call.offsets[i] - call.offsets[i + 1]; });
  const int64_t heads = call.shape.heads;
  run_tasks(std::ssize(stretches) * heads,
            [&](int64_t task) HWY_ATTR { visit(HeadTask(call, stretches[task / heads], task % heads)); });
}

inline void attend(const AttentionCall& call) {
  for_each_head(call, [](HeadTask task) HWY_ATTR { task.forward(); });
}

inline void attend_backward(const AttentionCall& call, const AttentionGradients& gradients) {
  for_each_head(call, [&](HeadTask task) HWY_ATTR { task.backward(gradients); });

  const AttentionShape& shape = call.shape;
  const int64_t width = padded_head_dim(shape.head_dim);
  const int64_t head_size = call.query.rows * width;
  const int64_t group = shape.heads / shape.kv_heads;
  for_each_row(gradients.key, [&](int64_t token, auto spare) HWY_ATTR {
    const float* shares = gradients.workspace + token * width;
    for (const Matrix* gradient : {&gradients.key, &gradients.value}) {
      float* row = row_to_fill(*gradient, token, spare(0));
      for (int64_t kv_head = 0; kv_head < shape.kv_heads; ++kv_head, shares += group * head_size) {
        for_each_vector(shape.head_dim, [&](auto at) HWY_ATTR {
          Vector sum = at.read(shares);
          for (int64_t member = 1; member < group; ++member) sum += at.read(shares + member * head_size);
          at.write(row + kv_head * shape.head_dim, sum);
        });
      }
      write_row(*gradient, token, row);
    }
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
