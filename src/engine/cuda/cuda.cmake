# Adds the CUDA kernels, and the libraries that they and NCCL need, to keel_engine. nvcc is called directly, and libraries are also looked for by their
# versioned names, because a toolkit from pip lacks the layout that CMake's CUDA support expects.
set(KEEL_CUDA_ARCHITECTURES "80;90;100" CACHE STRING "The GPUs to compile for; later ones compile the last at run time")

# A wheel's CUDA libraries lie beside it, and are the ones that it was built with.
file(GLOB wheel_folders ${TORCH_INCLUDE_DIR}/../../nvidia/*)
find_program(KEEL_NVCC nvcc HINTS ENV CUDA_HOME ${wheel_folders} PATHS /usr/local/cuda PATH_SUFFIXES bin REQUIRED)
file(REAL_PATH ${KEEL_NVCC} nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit)
string(REPLACE aarch64 sbsa platform ${CMAKE_SYSTEM_PROCESSOR})  # NVIDIA's name for Arm servers
set(toolkit_folders ${toolkit}/.. ${toolkit}/../targets/${platform}-linux)

foreach(header crt/host_config.h cuda_runtime_api.h cublas_v2.h cusparse.h cusolverDn.h nccl.h)
  string(MAKE_C_IDENTIFIER "CUDA_FOLDER_OF_${header}" folder)
  find_path(${folder} ${header} HINTS ${wheel_folders} ${toolkit_folders} PATH_SUFFIXES include REQUIRED)
  target_include_directories(keel_engine SYSTEM PRIVATE ${${folder}})
endforeach()
foreach(names "torch_cuda" "c10_cuda" "cudart;libcudart.so.13;libcudart.so.12" "cublas;libcublas.so.13;libcublas.so.12"
              "nccl;libnccl.so.2")
  list(GET names 0 library)
  find_library(CUDA_${library}_LIBRARY NAMES ${names} NAMES_PER_DIR
               HINTS ${TORCH_INCLUDE_DIR}/.. ${wheel_folders} ${toolkit_folders} PATH_SUFFIXES lib lib64 REQUIRED)
  target_link_libraries(keel_engine PRIVATE ${CUDA_${library}_LIBRARY})
endforeach()
# LibTorch's own dependencies are found through its run path; the driver is there only on a host with a GPU.
target_link_options(keel_engine INTERFACE LINKER:--allow-shlib-undefined)

foreach(architecture ${KEEL_CUDA_ARCHITECTURES})
  list(APPEND gencodes -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET KEEL_CUDA_ARCHITECTURES -1 newest)
set(compile ${CMAKE_CXX_COMPILER_LAUNCHER} ${KEEL_NVCC} -std=c++20 -O3 -ccbin ${CMAKE_CXX_COMPILER} -I${PROJECT_SOURCE_DIR}/src)
file(GLOB headers CONFIGURE_DEPENDS kernels/cuda/*.h kernels/settings.h cuda/start.h)
set(source ${CMAKE_CURRENT_SOURCE_DIR}/cuda/start.cu)

# A kernel that spills registers, or keeps an array in local memory, does not compile.
add_custom_command(OUTPUT start.o DEPENDS ${source} ${headers} VERBATIM
                   COMMAND ${compile} ${gencodes} -gencode=arch=compute_${newest},code=compute_${newest} -Xcompiler=-fPIC
                           -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error -c ${source} -o start.o)
target_sources(keel_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/start.o)

# Nor does one that moves its packs in less than 16 bytes at a time.
add_custom_command(OUTPUT start.checked DEPENDS ${source} ${headers} cuda/check_accesses.cmake VERBATIM
                   COMMAND ${compile} -arch=compute_${newest} --ptx ${source} -o start.ptx
                   COMMAND ${CMAKE_COMMAND} -DPTX=start.ptx -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda/check_accesses.cmake
                   COMMAND ${CMAKE_COMMAND} -E touch start.checked)
target_sources(keel_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/start.checked)
