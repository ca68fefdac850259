#ifndef MINICAFFE_BLUR_CUH_
#define MINICAFFE_BLUR_CUH_

namespace minicaffe {

// Holds a whole ring in registers: few enough for a desktop GPU, too many for a Jetson TX2.
template <int Size>
__global__ void BlurKernel(int rings, int passes, float* values) {
  const int ring = blockIdx.x * blockDim.x + threadIdx.x;
  if (ring >= rings) return;

  float held[Size];
#pragma unroll
  for (int i = 0; i < Size; ++i) held[i] = values[ring * Size + i];

#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    const float wrapped = held[0];
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      held[i] = (held[i] + (i + 1 < Size ? held[i + 1] : wrapped)) / 2;
    }
  }

#pragma unroll
  for (int i = 0; i < Size; ++i) values[ring * Size + i] = held[i];
}

}  // namespace minicaffe

#endif  // MINICAFFE_BLUR_CUH_
