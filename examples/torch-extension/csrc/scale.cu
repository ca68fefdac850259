constexpr int kThreads = 256;

__global__ void ScaleKernel(float *values, int count, float factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}

void LaunchScale(float *values, int count, float factor) {
  ScaleKernel<<<(count + kThreads - 1) / kThreads, kThreads>>>(values, count, factor);
}
