// archfit compiles and links this to prove that a new toolkit is whole.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

__global__ void probe(float *value) { *value = sinf(__half2float(__float2half(*value))); }

int main() {
  probe<<<1, 1>>>(nullptr);
  return 0;
}
