// Part of simd.cpp: attention, a task for some queries of a head in a segment. Scores are held transposed, a
// key a row and a query a lane, so that the softmax needs no sums across lanes and keys and values need no
// transposing.

namespace keel::simd::HWY_NAMESPACE {

inline constexpr int64_t kBandQueries = 64;
inline constexpr int64_t kHalfBand = kBandQueries / 2;
inline constexpr int64_t kHalfVectors = kHalfBand / kLanes;
inline constexpr int64_t kBlockKeys = 96;
// A score that nothing sees. It is finite, so that differences are never NaN.
inline constexpr float kHidden = -1e30F;

class HeadTask {
 public:
  // `queries` are numbered within the segment, and start with a band.
  HeadTask(const AttentionCall& call, int64_t segment, int64_t head, Range queries)
      : call_(call),
        head_(head),
        first_token_(call.offsets[segment]),
        tokens_(queries.end()),
        first_key_(call.key_offsets[segment]),
        earlier_(call.key_offsets[segment + 1] - first_key_ - (call.offsets[segment + 1] - first_token_)),
        dim_(call.shape.head_dim),
        width_(padded_head_dim(dim_)),
        window_(call.shape.window > 0 ? call.shape.window : earlier_ + tokens_),
        first_query_(queries.first) {
    const int64_t size = (earlier_ + tokens_) * width_;
    free_ = thread_scratch(2 * size + (5 * width_ + 2 * kBlockKeys + 2) * kBandQueries);
    keys_ = take(size) + earlier_ * width_;
    values_ = take(size) + earlier_ * width_;
    copy_keys(first_seen_key(), first_query_);
  }

  void forward() {
    const Band query = take_band();
    const Band out = take_band();
    float* scores = take(kBlockKeys * kBandQueries);
    float* peaks = take(kBandQueries);
    float* totals = take(kBandQueries);
    const std::array touched = {heads_part(call_.query), own_keys(call_.key), own_keys(call_.value),
                                heads_part(call_.out)};
    while (next_band(touched)) {
      load_band(call_.query, static_cast<float>(call_.shape.scale), query);
      std::fill_n(out.columns, dim_ * kBandQueries, 0.0F);
      std::fill_n(peaks, kBandQueries, kHidden);
      std::fill_n(totals, kBandQueries, 0.0F);
      for_each_block([&](const Block& block) HWY_ATTR {
        score(query, block, scores);
        for (int64_t lane = block.first_lane; lane < queries_; lane += kHalfBand) {
          extend_softmax(scores + lane, block.keys, peaks + lane, totals + lane, out.columns + lane);
        }
        gather(values_, block, scores, out);
      });
      for (int64_t i = 0; i < queries_; ++i) {
        log_sum_exp()[i] = peaks[i] + std::log(totals[i]);
        totals[i] = 1 / totals[i];
      }
      store_band(out, totals, call_.out);
    }
  }

  // Adds to this head's share of the keys' and values' gradients in the workspace, after its earlier queries.
  void backward(const AttentionGradients& gradients) {
    const Band query = take_band();
    const Band upstream = take_band();
    const Band query_gradient{query.rows, take(width_ * kBandQueries)};
    float* shares = take(kBlockKeys * kBandQueries);
    float* slopes = take(kBlockKeys * kBandQueries);
    float* logs = take(kBandQueries);
    float* means = take(kBandQueries);
    float* key_sums = gradients.workspace + (head_ * call_.key.rows + first_key_ + earlier_) * width_;
    float* value_sums = key_sums + call_.shape.heads * call_.key.rows * width_;
    if (first_query_ == 0) {
      for (float* sums : {key_sums, value_sums}) std::fill(sums - earlier_ * width_, sums, 0.0F);
    }
    const std::array touched = {heads_part(call_.query),
                                own_keys(call_.key),
                                own_keys(call_.value),
                                heads_part(call_.out),
                                heads_part(gradients.out),
                                heads_part(gradients.query),
                                Matrix{key_sums, tokens_, width_, width_},
                                Matrix{value_sums, tokens_, width_, width_}};
    const auto scale = static_cast<float>(call_.shape.scale);
    while (next_band(touched)) {
      load_band(call_.query, scale, query);
      load_band(gradients.out, 1, upstream);
      std::fill_n(key_sums + first_query_ * width_, queries_ * width_, 0.0F);
      std::fill_n(value_sums + first_query_ * width_, queries_ * width_, 0.0F);
      std::fill_n(logs, kBandQueries, 0.0F);
      std::fill_n(means, kBandQueries, 0.0F);
      for (int64_t i = 0; i < queries_; ++i) {
        const float* out = read_row(band_of(call_.out), i, query_gradient.columns);
        means[i] = sum_over(
            dim_, [&](auto at) HWY_ATTR { return at.read(out) * at.read(upstream.rows + i * width_); });
        logs[i] = log_sum_exp()[i];
      }
      std::fill_n(query_gradient.columns, dim_ * kBandQueries, 0.0F);
      for_each_block([&](const Block& block) HWY_ATTR {
        score(query, block, shares);
        compare(values_, block, upstream, slopes);
        for (int64_t lane = block.first_lane; lane < queries_; lane += kHalfBand)
          softmax_backward(shares + lane, slopes + lane, block.keys, logs + lane, means + lane);
        scatter(shares, block, upstream, value_sums);
        scatter(slopes, block, query, key_sums);
        gather(keys_, block, slopes, query_gradient);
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

  // Some keys, which no query of the band before `first_lane` sees.
  struct Block {
    int64_t first_key, keys, first_lane;
  };

  float* take(int64_t floats) { return std::exchange(free_, free_ + floats); }
  Band take_band() { return {take(kBandQueries * width_), take(width_ * kBandQueries)}; }

  // `touched` has what is read or written for each token. A head's rows lie far apart, where the processor
  // does not foresee them, so those of the band after this one are asked for between tiles.
  bool next_band(std::span<const Matrix> touched) {
    first_query_ += queries_;
    queries_ = std::min(kBandQueries, tokens_ - first_query_);
    const int64_t end = first_query_ + queries_;
    copy_keys(first_query_, end);
    touched_count_ = touched.size();
    for (size_t i = 0; i < touched.size(); ++i)
      prefetchers_[i] = {touched[i].part(end, std::min(kBandQueries, tokens_ - end), 0, touched[i].columns),
                         1};
    return queries_ > 0;
  }

  void copy_keys(int64_t first, int64_t end) const {
    copy_rows(own_keys(call_.key).part(first, end - first, 0, dim_), keys_ + first * width_, width_);
    copy_rows(own_keys(call_.value).part(first, end - first, 0, dim_), values_ + first * width_, width_);
  }

  Matrix heads_part(const Matrix& matrix) const {
    return matrix.part(first_token_, tokens_, head_ * dim_, dim_);
  }
  Matrix own_keys(const Matrix& matrix) const {
    return matrix.part(first_key_ + earlier_, tokens_,
                       head_ / (call_.shape.heads / call_.shape.kv_heads) * dim_, dim_);
  }
  Matrix band_of(const Matrix& matrix) const {
    return heads_part(matrix).part(first_query_, queries_, 0, dim_);
  }
  float* log_sum_exp() const {
    return call_.log_sum_exp + head_ * call_.query.rows + first_token_ + first_query_;
  }

  int64_t first_seen_key() const { return std::max(first_query_ - window_ + 1, -earlier_); }

  // Only the keys that some query of the band sees are visited, and the last only by its second half.
  template <class Visit>
  void for_each_block(Visit visit) const {
    const int64_t end = first_query_ + std::min(queries_, kHalfBand);
    for (int64_t key = first_seen_key(); key < end; key += kBlockKeys) {
      visit(Block{key, std::min(kBlockKeys, end - key), 0});
    }
    if (queries_ > kHalfBand) visit(Block{end, queries_ - kHalfBand, kHalfBand});
  }

  void load_band(const Matrix& matrix, float scale, const Band& band) const {
    const int64_t lanes = round_up(queries_, kLanes);
    std::fill(band.rows + (dim_ == width_ ? queries_ : 0) * width_, band.rows + lanes * width_, 0.0F);
    copy_rows(band_of(matrix), band.rows, width_, scale);
    transpose(band.rows, width_, lanes, width_, band.columns, kBandQueries);
  }

  // Stores the band's columns, each times its query's scale.
  void store_band(const Band& band, const float* scales, const Matrix& matrix) const {
    transpose(band.columns, kBandQueries, dim_, round_up(queries_, kLanes), band.rows, width_);
    const Matrix to = band_of(matrix);
    for (int64_t i = 0; i < queries_; ++i) {
      float* from = band.rows + i * width_;
      float* row = row_to_fill(to, i, from);
      for_each_vector(
          dim_, [=, scale = scales[i]](auto at) HWY_ATTR { at.write(row, at.read(from) * all(scale)); });
      write_row(to, i, row);
    }
  }

  void multiply(const Product& product, int64_t rows, int64_t columns) {
    const bool prefetches =
        std::ranges::any_of(prefetchers_, [](const Prefetcher& one) { return !one.is_done(); });
    multiply_small(product, rows, ceil_div(columns, kLanes),
                   std::span(prefetchers_).first(prefetches ? touched_count_ : 0));
  }

  // pairs[key, query] = rows[key] . band[query]
  void compare(const float* rows, const Block& block, const Band& band, float* pairs) {
    const int64_t lane = block.first_lane;
    multiply({{rows + block.first_key * width_, width_, 1},
              band.columns + lane,
              kBandQueries,
              pairs + lane,
              kBandQueries,
              dim_,
              false},
             block.keys, queries_ - lane);
  }

  // band[query] += sum over keys of pairs[key, query] * rows[key]
  void gather(const float* rows, const Block& block, const float* pairs, const Band& band) {
    const int64_t lane = block.first_lane;
    multiply({{rows + block.first_key * width_, 1, width_},
              pairs + lane,
              kBandQueries,
              band.columns + lane,
              kBandQueries,
              block.keys,
              true},
             dim_, queries_ - lane);
  }

  // rows[key] += sum over queries of pairs[key, query] * band[query]
  void scatter(const float* pairs, const Block& block, const Band& band, float* rows) {
    const int64_t lane = block.first_lane;
    multiply({{pairs + lane, kBandQueries, 1},
              band.rows + lane * width_,
              width_,
              rows + block.first_key * width_,
              width_,
              queries_ - lane,
              true},
             block.keys, dim_);
  }

  void score(const Band& query, const Block& block, float* scores) {
    compare(keys_, block, query, scores);
    const auto window = hn::Set(kBits, static_cast<uint32_t>(window_));
    for (int64_t key = 0; key < block.keys; ++key) {
      const int64_t nearest = first_query_ - block.first_key - key;
      if (nearest >= 0 && nearest + queries_ <= window_) continue;
      for (int64_t lane = block.first_lane; lane < queries_; lane += kLanes) {
        // A later key's distance wraps round to a huge one.
        const auto seen = hn::Iota(kBits, static_cast<uint32_t>(nearest + lane)) < window;
        float* at = scores + key * kBandQueries + lane;
        store(hn::IfThenElse(hn::RebindMask(kFloats, seen), load(at), all(kHidden)), at);
      }
    }
  }

  // The rest work on half a band. Its lanes past the last query hold anything, and are never used.
  using Half = Vectors<kHalfVectors>;

  template <class Visit>
  HWY_INLINE static void for_each_lane(Visit visit) {
    unrolled<kHalfVectors>([&](int64_t i) HWY_ATTR { visit(i, i * kLanes); });
  }

  HWY_INLINE static Half exp_of_difference(const float* x, const float* y) {
    Half differences;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for_each_lane([&](int64_t i, int64_t lane)
                      HWY_ATTR { differences[i] = load(x + lane) - load(y + lane); });
    return exponentials(differences);
  }

  // Turns scores into weights relative to the highest so far, and rescales what was summed under an earlier
  // peak. That also wipes out what a query summed before it saw its first key.
  void extend_softmax(float* scores, int64_t keys, float* peaks, float* totals, float* sums) const {
    const float* end = scores + keys * kBandQueries;
    std::array<float, kHalfBand> earlier_peaks;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::copy_n(peaks, kHalfBand, earlier_peaks.data());
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): braces would not zero NEON's vectors anyway
    Half peak, total;
    for_each_lane([&](int64_t i, int64_t lane) HWY_ATTR {
      peak[i] = load(peaks + lane);
      total[i] = all(0);
    });
    for (const float* at = scores; at < end; at += kBandQueries)
      for_each_lane([&](int64_t i, int64_t lane) HWY_ATTR { peak[i] = hn::Max(peak[i], load(at + lane)); });
    for_each_lane([&](int64_t i, int64_t lane) HWY_ATTR { store(peak[i], peaks + lane); });
    for (float* at = scores; at < end; at += kBandQueries) {
      Half weight = exp_of_difference(at, peaks);
      for_each_lane([&](int64_t i, int64_t lane) HWY_ATTR {
        total[i] += weight[i];
        store(weight[i], at + lane);
      });
    }
    Half shrink = exp_of_difference(earlier_peaks.data(), peaks);
    for_each_lane([&](int64_t i, int64_t lane) HWY_ATTR {
      store(hn::MulAdd(load(totals + lane), shrink[i], total[i]), totals + lane);
    });
    for (float* at = sums; at < sums + dim_ * kBandQueries; at += kBandQueries)
      for_each_lane([&](int64_t i, int64_t lane) HWY_ATTR { store(load(at + lane) * shrink[i], at + lane); });
  }

  // Turns scores into probabilities, and the probabilities' gradients into the scores'.
  static void softmax_backward(float* shares, float* slopes, int64_t keys, const float* logs,
                               const float* means) {
    for (; keys > 0; --keys, shares += kBandQueries, slopes += kBandQueries) {
      Half share = exp_of_difference(shares, logs);
      for_each_lane([&](int64_t i, int64_t lane) HWY_ATTR {
        store(share[i], shares + lane);
        store(share[i] * (load(slopes + lane) - load(means + lane)), slopes + lane);
      });
    }
  }

  const AttentionCall& call_;
  int64_t head_, first_token_;
  int64_t tokens_;  // of the segment, up to the last of these queries
  // Keys are numbered as the queries are, so the `earlier_` ones before the first query have numbers below 0.
  int64_t first_key_, earlier_;
  int64_t dim_, width_, window_;
  int64_t first_query_;
  int64_t queries_ = 0;
  std::array<Prefetcher, 8> prefetchers_;
  size_t touched_count_ = 0;
  float* free_ = nullptr;
  float* keys_ = nullptr;  // a row of width_ for each
  float* values_ = nullptr;
};

// The longest segments go first, so that the threads end together. One that would be much of a thread's work
// is cut into parts, which each head takes in order if `is_ordered`. The cuts change no sum.
template <class Visit>
void for_each_head(const AttentionCall& call, bool is_ordered, Visit visit) {
  const auto length = [&](int64_t segment) { return call.offsets[segment + 1] - call.offsets[segment]; };
  std::vector<int64_t> segments(call.offsets.size() - 1);
  std::iota(segments.begin(), segments.end(), 0);
  std::ranges::sort(segments, std::greater(), length);
  const int64_t heads = call.shape.heads;
  double total_work = 0;
  for (const int64_t segment : segments)
    total_work += std::pow(length(segment), 2) * static_cast<double>(heads);
  const double most_work =
      task_threads() == 1 ? total_work : total_work / static_cast<double>(16 * task_threads());
  std::vector<std::pair<int64_t, Range>> parts;
  for (const int64_t segment : segments) {
    int64_t first = 0;
    do {
      // A part copies the keys before it again, so it must not be short.
      const int64_t reach = std::max<int64_t>(std::llround(std::sqrt(std::pow(first, 2) + most_work)),
                                              first + 4 * kBandQueries);
      const int64_t end = std::min(round_up(reach, kBandQueries), length(segment));
      parts.emplace_back(segment, Range{first, end - first});
      first = end;
    } while (first < length(segment));
  }
  const auto earlier = [&](int64_t task) {
    return is_ordered && parts[task / heads].second.first > 0 ? task - heads : -1;
  };
  run_tasks(std::ssize(parts) * heads, earlier, [&](int64_t task) HWY_ATTR {
    const auto [segment, queries] = parts[task / heads];
    visit(HeadTask(call, segment, task % heads, queries));
  });
}

inline void scaled_dot_product_attention(const AttentionCall& call) {
  for_each_head(call, false, [](HeadTask task) HWY_ATTR { task.forward(); });
}

inline void scaled_dot_product_attention_backward(const AttentionCall& call,
                                                  const AttentionGradients& gradients) {
  for_each_head(call, true, [&](HeadTask task) HWY_ATTR { task.backward(gradients); });

  const AttentionShape& shape = call.shape;
  const int64_t width = padded_head_dim(shape.head_dim);
  const int64_t head_size = call.key.rows * width;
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
