# The targets `torch` and `fmt::fmt` from a CUDA LibTorch: the torch folder of PyTorch's wheel.
#
# PyTorch's own package file wants nvcc, and a GPU to ask for its architecture. The build compiles no
# CUDA, so headers are enough, and the cards served are those that the LibTorch was built for.

set(SHARDWRIGHT_TORCH "" CACHE PATH "The folder that holds LibTorch's include/ and lib/")
if(NOT EXISTS ${SHARDWRIGHT_TORCH}/lib/libtorch_cuda.so)
  message(FATAL_ERROR "SHARDWRIGHT_TORCH is '${SHARDWRIGHT_TORCH}', which has no "
                      "lib/libtorch_cuda.so; name the torch folder of a CUDA build of PyTorch")
endif()
include(${SHARDWRIGHT_TORCH}/share/cmake/Torch/TorchConfigVersion.cmake)
if(PACKAGE_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "${SHARDWRIGHT_TORCH} is PyTorch ${PACKAGE_VERSION}; 2.11 or newer is needed")
endif()

# The wheels beside PyTorch come first, since they match it; then any CUDA toolkit.
cmake_path(GET SHARDWRIGHT_TORCH PARENT_PATH site_packages)
file(GLOB nvidia_wheels ${site_packages}/nvidia/*)
find_program(nvcc nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit_bin)
set(cuda_roots ${nvidia_wheels} $ENV{CUDA_HOME} ${toolkit_bin}/.. /usr/local/cuda)

add_library(torch INTERFACE IMPORTED)
foreach(header cuda_runtime_api.h crt/host_defines.h nv/target cublas_v2.h cusparse.h cusolverDn.h nccl.h
        nvrtc.h)
  string(MAKE_C_IDENTIFIER ${header} name)
  find_path(${name}_DIR ${header} HINTS ${cuda_roots} PATH_SUFFIXES include include/cccl REQUIRED)
  target_include_directories(torch INTERFACE ${${name}_DIR})
endforeach()
find_library(cudart_LIBRARY NAMES libcudart.so.13 libcudart.so.12 cudart NAMES_PER_DIR
             HINTS ${cuda_roots} PATH_SUFFIXES lib lib64 REQUIRED)
find_library(nvrtc_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 nvrtc NAMES_PER_DIR
             HINTS ${cuda_roots} PATH_SUFFIXES lib lib64 REQUIRED)

target_include_directories(torch INTERFACE ${SHARDWRIGHT_TORCH}/include
                           ${SHARDWRIGHT_TORCH}/include/torch/csrc/api/include)
target_compile_definitions(torch INTERFACE USE_DISTRIBUTED USE_C10D_NCCL)
# libtorch_cuda registers its kernels as it loads, so it must stay even where no symbol is used.
target_link_libraries(torch INTERFACE
  -Wl,--push-state,--no-as-needed ${SHARDWRIGHT_TORCH}/lib/libtorch_cuda.so -Wl,--pop-state
  ${SHARDWRIGHT_TORCH}/lib/libtorch_cpu.so ${SHARDWRIGHT_TORCH}/lib/libc10_cuda.so
  ${SHARDWRIGHT_TORCH}/lib/libc10.so ${cudart_LIBRARY} ${nvrtc_LIBRARY})
# Its own dependencies lie in other wheels, which it finds when it loads.
target_link_options(torch INTERFACE -Wl,--allow-shlib-undefined)

# LibTorch's headers bring their own fmt, and one program cannot hold two versions.
add_library(fmt::fmt INTERFACE IMPORTED)
target_include_directories(fmt::fmt INTERFACE ${SHARDWRIGHT_TORCH}/include)
target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)
# With fmt inlined, GCC loses track of which alternative a std::variant holds, and warns falsely.
target_compile_options(fmt::fmt INTERFACE -Wno-maybe-uninitialized)
