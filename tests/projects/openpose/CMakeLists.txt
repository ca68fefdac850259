# Builds a bundled Caffe as OpenPose does: it passes on its lists, and not its toolkit.
cmake_minimum_required(VERSION 3.10)
project(pose C CXX)
set(GPU_MODE CUDA CACHE STRING "CUDA or CPU_ONLY")
set(CUDA_ARCH Auto CACHE STRING "Auto or Manual")
find_package(CUDA REQUIRED)
include(3rdparty/caffe/lists.cmake)
append_gencode(${CUDA_ARCH})
cuda_add_library(openpose SHARED k.cu)

include(ExternalProject)
ExternalProject_Add(openpose_lib
  SOURCE_DIR ${CMAKE_SOURCE_DIR}/3rdparty/caffe
  PREFIX caffe
  CMAKE_ARGS -DCMAKE_INSTALL_PREFIX:PATH=<INSTALL_DIR> -DCUDA_ARCH_NAME=${CUDA_ARCH}
             -DCUDA_ARCH_BIN=${CUDA_ARCH_BIN} -DCUDA_ARCH_PTX=${CUDA_ARCH_PTX})
