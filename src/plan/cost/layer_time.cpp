#include "plan/cost/layer_time.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "plan/cost/collectives.h"

namespace keel {
namespace {

// The kernels of a block's forward pass, apart from its products.
constexpr double kSmallKernels = 10;

// Assumed: how much longer a product takes if a side is no multiple of 8.
constexpr double kMisalignedProduct = 2;

struct Passes {
  double forward = 0;
  double backward = 0;

  double total() const { return forward + backward; }
};

class LayerModel {
 public:
  LayerModel(const Platform& platform, const Job& job, const Layout& layout)
      : platform_(platform),
        software_(platform.software),
        job_(job),
        shape_(job.shape),
        layout_(layout),
        tokens_(layout.tokens(job)),
        width_(job.number_bytes()),
        heads_(ceil_div(shape_.heads, layout.tensor)),
        queries_(heads_ * shape_.head_dim),
        keys_(ceil_div(shape_.kv_heads, layout.tensor) * shape_.head_dim),
        mlp_(ceil_div(shape_.mlp, layout.tensor)),
        wide_((shape_.gated ? 2 : 1) * mlp_),
        stream_(static_cast<double>(shape_.hidden) / (layout.sequence ? layout.tensor : 1)) {}

  LayerTime block() const {
    const bool trains = !shape_.is_frozen();
    const Passes qkv = linear(shape_.hidden, queries_ + 2 * keys_, job_.numbers, trains);
    const Passes out = linear(queries_, shape_.hidden, job_.numbers, trains);
    const Passes widen = linear(shape_.hidden, wide_, job_.numbers, trains);
    const Passes down = linear(mlp_, shape_.hidden, job_.numbers, trains);
    const Passes lora = low_rank();
    const Passes attend = job_.flash ? flash_attention() : plain_attention();
    const Passes small = pointwise();
    const bool is_keel = platform_.framework.is_keel();
    const double sum = stream_sum();
    const double ring = context_wait(attend.forward);

    LayerTime time{.products = qkv.total() + out.total() + widen.total() + down.total() + lora.total(),
                   .attention = attend.total(),
                   .pointwise = small.total() + accumulate(shape_.trained.block),
                   .context = 3 * ring};
    const double products = qkv.forward + out.forward + widen.forward + down.forward + lora.forward;
    time.tensor = is_keel ? engine_tensor_wait(trains ? products : lora.backward) : 4 * sum;

    if (layout_.recompute == Recompute::kFull) {
      // Keel stops before a block's last product, whose result no gradient needs.
      time.recompute = products - (is_keel ? down.forward : 0) + attend.forward + small.forward;
      time.tensor += (is_keel ? (layout_.sequence ? 1.5 : 1) : 2) * sum;
      time.context += ring;
    } else if (layout_.recompute == Recompute::kSelective) {
      switch (platform_.framework.selective) {
        case Selective::kScores:
          time.recompute = job_.flash ? 0 : attend.forward;
          break;
        case Selective::kHalf:
          time.recompute = (products + small.forward) / 2;
          break;
        case Selective::kWidening:
          time.recompute = qkv.forward + widen.forward + small.forward / 2;
          if (layout_.sequence) time.tensor += sum;
          break;
      }
    }
    return time;
  }

  LayerTime head() const {
    // A vocabulary that ranks share is padded, and most frameworks pad a whole one too. All keep this product
    // out of fp8.
    const int64_t logits = round_up(ceil_div(shape_.vocabulary, layout_.tensor), 8);
    const bool is_ragged = layout_.tensor == 1 && logits != shape_.vocabulary;
    const Numbers numbers = job_.numbers == Numbers::kFp8 ? Numbers::kBf16 : job_.numbers;
    return {.products = linear(shape_.hidden, logits, numbers, shape_.trains_head()).total() *
                        (is_ragged ? software_.ragged_head : 1),
            .pointwise = traffic(tokens_ * logits * software_.logit_bytes) + accumulate(shape_.trained.head),
            .tensor = stream_sum()};
  }

  LayerTime embedding() const {
    return {.pointwise = traffic(8 * tokens_ * shape_.hidden * width_) +
                         (platform_.framework.is_keel() ? 0 : accumulate(shape_.trained.embedding)),
            .tensor = stream_sum()};
  }

 private:
  double traffic(double bytes) const { return bytes / platform_.bytes_per_second(); }

  double accumulate(double parameters) const {
    return traffic(parameters / layout_.tensor * software_.accumulate_bytes);
  }

  Passes linear(double in, double out, Numbers numbers, bool trains) const {
    Passes time{product_seconds(platform_, numbers, tokens_, out, in),
                product_seconds(platform_, numbers, tokens_, in, out)};
    if (trains) time.backward += product_seconds(platform_, numbers, out, in, tokens_);
    if (numbers == Numbers::kFp8) {
      time.forward += traffic(tokens_ * in * software_.cast_bytes);
      time.backward += traffic(tokens_ * out * software_.cast_bytes);
    }
    return time;
  }

  // The backward pass has each thin product three times, as the narrow activations are not kept.
  Passes low_rank() const {
    if (shape_.lora_rank == 0) return {};
    const double sides = shape_.lora_whole_sides + shape_.lora_split_sides / layout_.tensor;
    const double seconds =
        product_seconds(platform_, job_.numbers, tokens_, round_up(sides, 8), round_up(shape_.lora_rank, 8));
    return {seconds, 3 * seconds};
  }

  Numbers attention_numbers() const { return job_.numbers == Numbers::kFp8 ? Numbers::kBf16 : job_.numbers; }

  // Two products forward, and five backward, as the scores are computed again.
  Passes flash_attention() const {
    const DeviceTerms& device = platform_.device;
    const double head_dim = round_up(shape_.head_dim, platform_.is_cpu() ? 16 : 32);
    const double narrowness = std::pow(device.narrow_heads, std::max(std::log2(128 / head_dim), 0.0));
    const double keys = job_.keys_seen + device.attention_ramp * layout_.context;
    const double rate = platform_.matmul_flops(attention_numbers()) * device.attention * software_.attention *
                        (platform_.cluster.device.fp8_tflops > 0 ? software_.recent_attention : 1);
    const double product = 2 * tokens_ * heads_ * head_dim * keys * narrowness / rate;
    return {2 * product, 5 * product};
  }

  // All scores are computed and stored, masked or not.
  Passes plain_attention() const {
    const double scores = tokens_ * job_.seq_len * heads_;
    double product =
        std::max(2 * scores * round_up(shape_.head_dim, 32) / platform_.matmul_flops(attention_numbers()),
                 traffic(scores * width_));
    if (shape_.head_dim % 8 != 0) product *= software_.misaligned;
    const double softmax = traffic(scores * software_.score_bytes) *
                           (job_.seq_len <= 1024 ? software_.short_scores : 1) *
                           (fuses_softmax(job_, layout_) ? 1 : software_.unfused_scores);
    return {2 * product + softmax / 2, 4 * product + softmax / 2};
  }

  // The numbers that fused kernels read and write: two norms and two sums on the stream, the activation, and
  // the rotation or reordering of queries and keys.
  Passes pointwise() const {
    const double turned = 2 * (queries_ + keys_);
    const double masks = job_.dropout ? 2 * stream_ : 0;
    const double seconds = traffic(tokens_ * width_ * software_.pointwise);
    const double gaps = kSmallKernels * platform_.device.kernel_seconds;
    return {gaps + seconds * (10 * stream_ + masks + wide_ + mlp_ + turned),
            2 * gaps + seconds * (14 * stream_ + 2 * masks + 2 * wide_ + mlp_ + turned)};
  }

  // The wait for one sum of the stream over the tensor group.
  double stream_sum() const {
    const RankGroup group{layout_.tensor, 1};
    const double bytes = tokens_ * shape_.hidden * width_;
    const double seconds = layout_.sequence ? 2 * all_gather_seconds(platform_, group, bytes)
                                            : all_reduce_seconds(platform_, group, bytes);
    // What Keel hides is counted call by call.
    return platform_.framework.is_keel() ? seconds : seconds * software_.tensor_exposed;
  }

  // A block has four sums, and under sequence parallelism gathers two inputs again, each half a sum. Those
  // gathers pass while weights' gradients are computed, and so do the backward pass's sums, unless the
  // schedule postpones that work.
  double engine_tensor_wait(double weight_seconds) const {
    const double gathers = layout_.sequence ? 1 : 0;
    const bool postpones = layout_.pipeline > 1 && layout_.schedule == Schedule::kZeroBubble;
    const double hidden = postpones ? gathers : 2;
    return (4 + gathers - hidden) * stream_sum() +
           exposed_seconds(hidden * stream_sum(), weight_seconds, software_.sum_exposed);
  }

  // Keys and values go round a ring while attention works on those that have come.
  double context_wait(double attention_seconds) const {
    if (layout_.context == 1) return 0;
    const double hop =
        exchange_seconds(platform_, {layout_.context, layout_.tensor}, 2 * tokens_ * keys_ * width_);
    return exposed_seconds((layout_.context - 1) * hop, attention_seconds, software_.context_exposed);
  }

  const Platform& platform_;
  const FrameworkTerms& software_;
  const Job& job_;
  const Shape& shape_;
  const Layout& layout_;
  // Of one rank.
  double tokens_, width_, heads_, queries_, keys_, mlp_, wide_, stream_;
};

}  // namespace

double product_seconds(const Platform& platform, Numbers numbers, double rows, double columns, double depth) {
  const DeviceTerms& device = platform.device;
  double arithmetic = 2 * rows * columns * depth / platform.matmul_flops(numbers);
  if (const double units = platform.cluster.device.units; units > 0) {
    // Each unit takes a tile of the result at a time, and those without one in the last wave are idle.
    constexpr double kTile = 128 * 256;
    const double filled = rows * columns / kTile / units;
    const double waves = std::ceil(std::ceil(rows / 128) * std::ceil(columns / 128) / 2 / units);
    arithmetic *= 1 + device.wave_loss * (waves / filled - 1);
    if (((static_cast<int64_t>(columns) | static_cast<int64_t>(depth)) & 7) != 0)
      arithmetic *= kMisalignedProduct;
  }
  const double width = numbers == Numbers::kFp32 ? 4 : 2;
  const double operands =
      (rows + columns) * depth * (numbers == Numbers::kFp8 ? 1 : width) + rows * columns * width;
  const ClusterDevice& sheet = platform.cluster.device;
  if (sheet.operand_gb_per_s > 0)
    return arithmetic + operands * sheet.shared_by / (1e9 * sheet.operand_gb_per_s);
  const double traffic = operands / platform.bytes_per_second();
  return device.kernel_seconds + std::max(arithmetic + device.operand_traffic * traffic, traffic);
}

bool fuses_softmax(const Job& job, const Layout& layout) {
  // Megatron's kernel takes heads in fours, and only so many keys.
  return job.flash ||
         (layout.micro_batch * ceil_div(job.shape.heads, layout.tensor) % 4 == 0 && job.seq_len <= 4096);
}

double exposed_seconds(double seconds, double window, double exposed) {
  // A rounded maximum, since neither is spread evenly over the time.
  const double hidden = (1 - exposed) * seconds;
  const double longer = std::sqrt(std::hypot(hidden * hidden, window * window));
  return exposed * seconds + longer - window;
}

LayerTimes layer_times(const Platform& platform, const Job& job, const Layout& layout) {
  const LayerModel model(platform, job, layout);
  return {model.embedding(), model.block(), model.head()};
}

}  // namespace keel
