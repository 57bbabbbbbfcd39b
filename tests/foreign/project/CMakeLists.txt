# An ordinary CUDA project, which knows nothing of labkit.
cmake_minimum_required(VERSION 3.24)
project(vectors LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)

add_library(weights STATIC weights.cu)
add_library(scale STATIC scale.cu)
set_target_properties(weights scale PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_link_libraries(scale PRIVATE weights)
target_compile_features(scale PRIVATE cuda_std_17)

add_library(reverse SHARED reverse.cu)

add_executable(checks checks.cpp)
target_link_libraries(checks PRIVATE scale reverse CUDA::cudart)

enable_testing()
foreach(name scale reverse race)
  add_test(NAME ${name} COMMAND checks ${name})
endforeach()
