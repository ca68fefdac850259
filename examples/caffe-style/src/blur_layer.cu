#include "minicaffe/blur.cuh"
#include "minicaffe/launch.hpp"
#include "minicaffe/layers.hpp"

namespace minicaffe {

void BlurForward(int rings, int passes, float* values) {
  BlurKernel<kRingSize><<<BlocksFor(rings), kThreadsPerBlock>>>(rings, passes, values);
}

}  // namespace minicaffe
