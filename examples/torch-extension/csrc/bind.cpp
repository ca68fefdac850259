#include <ATen/core/Tensor.h>
#include <torch/library.h>

void LaunchScale(float *values, int count, float factor);

static void Scale(at::Tensor values, double factor) {
#ifdef WITH_CUDA
  if (values.is_cuda()) {
    return LaunchScale(values.data_ptr<float>(), values.numel(), factor);
  }
#endif
  values.mul_(factor);
}

TORCH_LIBRARY(scale, library) { library.def("scale_(Tensor(a!) values, float factor) -> ()", Scale); }
