#include "engine/device/product_checker.h"

#include <ATen/ops/fmin.h>
#include <ATen/ops/zeros.h>

#include "base/error.h"
#include "base/hash.h"
#include "engine/device/device.h"

namespace keel {
namespace {

// Each call takes its signs from one of this many places.
constexpr int64_t kSignOffsets = 4096;

// The length of each row. The squares of numbers below 1e-19 have vanished from the sums.
Tensor lengths(const Tensor& squares, int64_t count) {
  return (squares + 2e-38 * static_cast<double>(count)).sqrt_();
}

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return a.contiguous().view(-1).view(at::kByte).equal(b.contiguous().view(-1).view(at::kByte));
}

}  // namespace

void ProductChecker::start(uint64_t key, double share, bool corrects) {
  std::tie(key_, share_, corrects_, calls_, faults_) = std::tuple(key, share, corrects, 0, ProductFaults());
  missed_ = at::zeros({1}, at::TensorOptions(place_).dtype(at::kDouble));
}

Tensor ProductChecker::finish() {
  share_ = 0;
  return missed_;
}

bool ProductChecker::takes_next() {
  return share_ > 0 && unit_interval(random_bits(key_, ++calls_)) < share_;
}

Tensor ProductChecker::signs(int64_t count) {
  if (!signs_.defined() || signs_.size(0) < count + kSignOffsets) {
    std::vector<int64_t> signs(count + kSignOffsets);
    for (size_t i = 0; i < signs.size(); ++i) signs[i] = random_bits(0, i) % 2 == 0 ? 1 : -1;
    signs_ = copy_to<int64_t>(place_, signs).to(at::kFloat);
  }
  return signs_.narrow(0, static_cast<int64_t>(random_bits(key_, calls_) % kSignOffsets), count);
}

// With random signs, a row's rounding errors add up to about their Euclidean length, and practically never to
// six times that (Hoeffding's inequality). docs/recovery.md states the bound.
Tensor ProductChecker::misses(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& before) {
  constexpr double kDeviations = 6;
  const auto [depth, columns] = std::pair(b.size(0), b.size(1));
  const Tensor r = signs(columns);
  const Tensor of_b = kernels_.probe_rows(b, r);
  const Tensor of_a = kernels_.probe_rows(a, of_b[0]);
  const Tensor of_out = kernels_.probe_rows(out, r);
  const Tensor residual = of_out[0] - of_a[0];
  const Tensor factors = lengths(of_a[1], depth).mul_(lengths(of_b[1].sum(), depth * columns));
  Tensor earlier = factors.new_zeros({});
  if (before.defined()) {
    residual.sub_(before[0]);
    earlier = lengths(before[1], columns);
  }
  // A wrong result must not widen its own bound beyond what the factors allow.
  const Tensor result = at::fmin(lengths(of_out[1], columns), factors + earlier).add_(earlier);
  const double stored = a.scalar_type() == at::kBFloat16 ? 0x1p-8 : 0;
  const double summed = 0x1p-24 * (std::sqrt(depth) + std::sqrt(columns));
  const Tensor bound =
      result.mul_(kDeviations * (stored + summed)).add_(factors, kDeviations * 4 * 0x1p-24).add_(1e-30);
  // Factors that are not finite are a matter of the loss, and not of the device.
  return (residual.abs_() <= bound).logical_not_().logical_and_(bound < INFINITY).any();
}

Tensor ProductChecker::run(const Tensor& added_to, const std::function<Tensor()>& compute,
                           const Products& products) {
  std::vector<Tensor> before;
  if (added_to.defined()) {
    products(added_to, [&](const Tensor& out, const Tensor& /*a*/, const Tensor& /*b*/, bool /*accumulate*/) {
      before.push_back(out.numel() == 0 ? Tensor() : kernels_.probe_rows(out, signs(out.size(1))));
    });
  }
  const Tensor original = corrects_ && added_to.defined() ? added_to.clone() : Tensor();
  constexpr int kMostTries = 5;
  Tensor wrong;
  for (int tries = 0; tries < kMostTries; ++tries) {
    Tensor result = compute();
    const Tensor has_missed = missed_.new_zeros({}, at::kBool);
    size_t index = 0;
    products(result, [&](const Tensor& out, const Tensor& a, const Tensor& b, bool /*accumulate*/) {
      const Tensor earlier = before.empty() ? Tensor() : before[index++];
      if (out.numel() > 0 && a.numel() > 0) has_missed.logical_or_(misses(out, a, b, earlier));
    });
    if (!corrects_) {
      missed_.add_(has_missed);
      return result;
    }
    if (!has_missed.item<bool>()) {
      faults_.corrected += tries;
      return result;
    }
    if (wrong.defined() && has_same_bits(result, wrong)) {
      ++faults_.repeated;
      return result;
    }
    wrong = result.clone();
    if (original.defined()) added_to.copy_(original);
  }
  fail("a matrix multiplication gave {} different wrong results in a row", kMostTries);
}

}  // namespace keel
