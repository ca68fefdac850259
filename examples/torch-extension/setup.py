"""An extension with two common traps: old hard-coded GPUs, and no CUDA code unless a GPU is visible."""

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

if torch.cuda.is_available():
    nvcc_flags = ["-O2"]
    nvcc_flags += ["-gencode", "arch=compute_35,code=sm_35"]
    nvcc_flags += ["-gencode", "arch=compute_60,code=sm_60"]
    extension = CUDAExtension(
        "scale._C",
        ["csrc/bind.cpp", "csrc/scale.cu"],
        define_macros=[("WITH_CUDA", None)],
        extra_compile_args={"cxx": [], "nvcc": nvcc_flags},
    )
else:
    extension = CppExtension("scale._C", ["csrc/bind.cpp"])

setup(
    name="scale",
    version="1.0",
    packages=["scale"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
)
