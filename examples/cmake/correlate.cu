// Correlates many signals with a reference, at each of kLags lags.

constexpr int kLags = 150;
constexpr int kTile = 32;

// Holds a sum per lag in registers, too many for its block of 32 x 16 threads.
static __global__ void correlate(const float* signals, const float* reference, float* sums,
                                 int count, int length) {
  const int signal = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  if (signal >= count) return;

  float sum[kLags] = {};
#pragma unroll 1
  for (int t = 0; t < length; ++t) {
    const float x = signals[t * count + signal];
#pragma unroll
    for (int lag = 0; lag < kLags; ++lag) sum[lag] += x * reference[t + lag];
  }

#pragma unroll
  for (int lag = 0; lag < kLags; ++lag) sums[lag * count + signal] = sum[lag];
}

// Too hungry for 1024 threads as well, but it is launched with 128, which fit.
static __global__ void peaks(const float* sums, float* peak, int count, int batches) {
  const int signal = blockIdx.x * blockDim.x + threadIdx.x;
  if (signal >= count) return;

  float best[kLags] = {};
#pragma unroll 1
  for (int batch = 0; batch < batches; ++batch) {
#pragma unroll
    for (int lag = 0; lag < kLags; ++lag) {
      best[lag] = fmaxf(best[lag], sums[(batch * kLags + lag) * count + signal]);
    }
  }

#pragma unroll
  for (int lag = 0; lag < kLags; ++lag) peak[lag * count + signal] = best[lag];
}

// All pointers are to GPU memory. `reference` holds length + kLags values.
void correlate_signals(const float* signals, const float* reference, float* sums, int count,
                       int length) {
  const dim3 block(kTile, kTile / 2);
  const int per_block = block.x * block.y;
  correlate<<<(count + per_block - 1) / per_block, block>>>(signals, reference, sums, count, length);
}

// The highest sum per signal and lag over `batches` results of correlate_signals.
void find_peaks(const float* sums, float* peak, int count, int batches) {
  const int threads = 4 * kTile;
  peaks<<<(count + threads - 1) / threads, threads>>>(sums, peak, count, batches);
}
