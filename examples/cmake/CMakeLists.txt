cmake_minimum_required(VERSION 3.18)
project(correlate LANGUAGES CXX CUDA)

find_package(CUDAToolkit REQUIRED)

add_library(correlate SHARED correlate.cu)
target_link_libraries(correlate PRIVATE CUDA::cudart_static)
