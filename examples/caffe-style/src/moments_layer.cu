#include "minicaffe/launch.hpp"
#include "minicaffe/layers.hpp"

namespace minicaffe {

// Holds every running sum in a register: more than any GPU gives a block of 1024 threads.
template <typename Dtype>
__global__ void MomentsKernel(int channels, int samples, const Dtype* bottom, Dtype* top) {
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  if (channel >= channels) return;

  Dtype moment[kMoments] = {};
#pragma unroll 1
  for (int sample = 0; sample < samples; ++sample) {
    const Dtype x = bottom[sample * channels + channel];
    Dtype term = 1;
#pragma unroll
    for (int order = 0; order < kMoments; ++order) moment[order] += term *= x;
  }

#pragma unroll
  for (int order = 0; order < kMoments; ++order) top[order * channels + channel] = moment[order];
}

template <typename Dtype>
void MomentsForward(int channels, int samples, const Dtype* bottom, Dtype* top) {
  MomentsKernel<Dtype><<<BlocksFor(channels), kThreadsPerBlock>>>(channels, samples, bottom, top);
}

template void MomentsForward<float>(int, int, const float*, float*);
template void MomentsForward<double>(int, int, const double*, double*);

}  // namespace minicaffe
