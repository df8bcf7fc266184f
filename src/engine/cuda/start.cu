#include "engine/cuda/start.h"

namespace keel::cuda {
namespace {

struct Block {
  KEEL_DEVICE int64_t index() const { return blockIdx.x; }
  KEEL_DEVICE int64_t count() const { return gridDim.x; }
  KEEL_DEVICE int thread() const { return static_cast<int>(threadIdx.x); }
  KEEL_DEVICE int threads() const { return static_cast<int>(blockDim.x); }
  KEEL_DEVICE float sum(float x) const {
    return reduce(x, 0, [](float a, float b) { return a + b; });
  }
  KEEL_DEVICE float max(float x) const {
    return reduce(x, -FLT_MAX, [](float a, float b) { return fmaxf(a, b); });
  }

  // Within each warp, and then in every warp over the warps' results.
  template <class Combine>
  KEEL_DEVICE float reduce(float x, float neutral, const Combine& combine) const {
    __shared__ float of_warps[kWarp];
    const auto across_lanes = [&](float own) {
      for (int distance = kWarp / 2; distance > 0; distance /= 2)
        own = combine(own, __shfl_xor_sync(0xFFFFFFFF, own, distance));
      return own;
    };
    const int lane = thread() % kWarp;
    x = across_lanes(x);
    if (lane == 0) of_warps[thread() / kWarp] = x;
    __syncthreads();
    x = lane < threads() / kWarp ? of_warps[lane] : neutral;
    // The next reduction writes to the same place.
    __syncthreads();
    return across_lanes(x);
  }
};

template <class T, int W, class Kernel>
__global__ void __launch_bounds__(kMostThreads) run_block(const Kernel kernel) {
  kernel.template run<T, W>(Block());
}

struct Grid {
  const Launch& launch;
  cudaStream_t stream;

  template <class T, int W, class Kernel>
  void start(const Kernel& kernel) const {
    run_block<T, W><<<static_cast<unsigned>(launch.teams), launch.threads, 0, stream>>>(kernel);
  }
};

}  // namespace

cudaError_t start(const Launch& launch, cudaStream_t stream) {
  if (launch.teams > INT32_MAX) return cudaErrorInvalidConfiguration;
  dispatch(launch, Grid{launch, stream});
  return cudaGetLastError();
}

}  // namespace keel::cuda
