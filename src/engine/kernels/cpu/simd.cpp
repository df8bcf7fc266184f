// Highway compiles this file once for each instruction set, and the *-inl.h files with it.
#include "engine/kernels/cpu/simd.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <utility>
#include <vector>

#include "base/units.h"
#include "engine/kernels/cpu/tasks.h"

#ifndef __OPTIMIZE__
#error "Unoptimized, these kernels are some 50 times as slow. Add -O2 to the compiler's flags."
#endif

// The kernels need vectors of a known size, and gain nothing from the sets between these.
#define HWY_DISABLED_TARGETS \
  ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/cpu/simd.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "engine/kernels/cpu/vectors-inl.h"
#include "engine/kernels/cpu/tiles-inl.h"
#include "engine/kernels/cpu/packing-inl.h"
#include "engine/kernels/cpu/multiply-inl.h"
#include "engine/kernels/cpu/few_rows-inl.h"
#include "engine/kernels/cpu/attention-inl.h"
#include "engine/kernels/cpu/paged_attention-inl.h"
#include "engine/kernels/cpu/norm-inl.h"
#include "engine/kernels/cpu/convolution-inl.h"
#include "engine/kernels/cpu/delta_rule-inl.h"
#include "engine/kernels/cpu/pointwise-inl.h"
#include "engine/kernels/cpu/experts-inl.h"
#include "engine/kernels/cpu/training-inl.h"
// clang-format on

namespace keel::simd::HWY_NAMESPACE {

static const char* instructions() {
  if (HWY_TARGET == HWY_AVX3) return "AVX-512";
  return HWY_TARGET == HWY_NEON_WITHOUT_AES ? "NEON" : hwy::TargetName(HWY_TARGET);
}

static Table table() {
  Table chosen{instructions(),
               kLanes,
               false,
               multiply<1>,
               multiply_few_rows,
               multiply_many,
               norm_forward,
               norm_backward,
               rope,
               scaled_dot_product_attention,
               scaled_dot_product_attention_backward,
               paged_attention,
               causal_conv1d,
               causal_conv1d_backward,
               gated_delta_rule,
               gated_delta_rule_backward,
               xielu,
               activation_forward,
               activation_backward,
               expert_activation,
               sum_rows,
               dropout_add,
               log_sum_exp,
               cross_entropy_backward,
               sum_squares,
               adamw,
               probe_rows};
#if HWY_TARGET == HWY_AVX3
  // Sapphire Rapids has vdpbf16ps too, but LibTorch's products use its far faster AMX.
  chosen.multiplies_bf16 = (hwy::SupportedTargets() & (HWY_AVX3_ZEN4 | HWY_AVX3_SPR)) == HWY_AVX3_ZEN4;
  if (chosen.multiplies_bf16) chosen.multiply = multiply<2>;
#endif
  return chosen;
}

}  // namespace keel::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::simd {

HWY_EXPORT(table);

Table best_table() { return HWY_DYNAMIC_DISPATCH(table)(); }

bool has_bf16_products() {
  return (hwy::SupportedTargets() & (HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_NEON_BF16)) != 0;
}

}  // namespace keel::simd
#endif
