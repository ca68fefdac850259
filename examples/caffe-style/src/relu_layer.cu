#include "minicaffe/launch.hpp"
#include "minicaffe/layers.hpp"

namespace minicaffe {

// Fits every GPU as it is.
template <typename Dtype>
__global__ void ReLUKernel(int count, const Dtype* bottom, Dtype* top) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) top[i] = bottom[i] > 0 ? bottom[i] : 0;
}

template <typename Dtype>
void ReLUForward(int count, const Dtype* bottom, Dtype* top) {
  ReLUKernel<Dtype><<<BlocksFor(count), kThreadsPerBlock>>>(count, bottom, top);
}

template void ReLUForward<float>(int, const float*, float*);
template void ReLUForward<double>(int, const double*, double*);

}  // namespace minicaffe
