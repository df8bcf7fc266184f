# Torch's own CMake package insists on protobuf and MKL development files; the headers and three libraries suffice.
# For a pip wheel, put its torch folder on CMAKE_PREFIX_PATH.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
foreach(library torch torch_cpu c10)
  # The libraries beside those headers come before any other LibTorch's.
  find_library(TORCH_${library}_LIBRARY ${library} PATHS ${TORCH_INCLUDE_DIR}/../lib NO_DEFAULT_PATH)
  find_library(TORCH_${library}_LIBRARY ${library} REQUIRED)
endforeach()
# So they must at run time, or a wheel's CUDA half would meet the CPU half that lies with the other libraries.
cmake_path(GET TORCH_torch_LIBRARY PARENT_PATH torch_folder)
string(PREPEND CMAKE_EXE_LINKER_FLAGS "-Wl,-rpath,${torch_folder} ")
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(keel_aten INTERFACE)
target_include_directories(keel_aten SYSTEM INTERFACE ${TORCH_INCLUDE_DIR})
# libtorch has no symbols of its own: it loads the device back ends, which register themselves.
target_link_libraries(keel_aten INTERFACE -Wl,--push-state,--no-as-needed ${TORCH_torch_LIBRARY} -Wl,--pop-state
                                          ${TORCH_torch_cpu_LIBRARY} ${TORCH_c10_LIBRARY})

# The SIMD kernels compile once for each instruction set, so they do without ATen's precompiled header.
find_package(hwy REQUIRED)
add_library(keel_simd STATIC kernels/cpu/simd.cpp kernels/cpu/tasks.cpp)
keel_product_options(keel_simd)
target_compile_options(keel_simd PRIVATE $<$<CONFIG:Debug>:-Og>)
target_link_libraries(keel_simd PUBLIC hwy::hwy keel_model PRIVATE keel_aten OpenMP::OpenMP_CXX)

if(KEEL_MPI)
  set(other_transport none)
else()
  set(other_transport mpi)
endif()
if(KEEL_CUDA)
  set(other_cuda absent)
else()
  set(other_cuda "cuda_kernels|nccl")
endif()
keel_library(engine PUBLIC keel_aten keel_simd keel_run keel_layout keel_data PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS}
             EXCLUDE "(cpu/simd|cpu/tasks|transport_${other_transport}|engine/cuda/(${other_cuda}))\\.cpp$")
keel_compile_alone(layers/*.cpp)
if(KEEL_CUDA)
  include(cuda/cuda.cmake)
endif()
if(KEEL_MPI)
  target_link_libraries(keel_engine PRIVATE MPI::MPI_CXX)
endif()
target_precompile_headers(keel_engine PRIVATE <ATen/TensorOperators.h> <ATen/core/Tensor.h>)
keel_program(keel-worker worker/main.cpp keel_engine)
add_dependencies(keel keel-worker)
if(KEEL_TESTS)
  add_library(mock_nvml MODULE ${PROJECT_SOURCE_DIR}/tests/support/mock_nvml.cpp)
  add_dependencies(engine_test mock_nvml)
  set_source_files_properties(device/nvml_test.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_MOCK_NVML="$<TARGET_FILE:mock_nvml>")
  keel_program(logits_probe ${PROJECT_SOURCE_DIR}/tests/support/logits_probe.cpp keel_engine)
  keel_program(bench_products ${PROJECT_SOURCE_DIR}/bench/products.cpp keel_engine)
endif()
