# Finds LibTorch, and the accelerator whose collectives Keel takes from it.

# Torch's own CMake package insists on protobuf and MKL development files; the headers and three libraries suffice.
# For a pip wheel, put its torch folder on CMAKE_PREFIX_PATH.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
foreach(library torch torch_cpu c10)
  # The libraries beside those headers come before any other LibTorch's.
  find_library(TORCH_${library}_LIBRARY ${library} PATHS ${TORCH_INCLUDE_DIR}/../lib NO_DEFAULT_PATH)
  find_library(TORCH_${library}_LIBRARY ${library} REQUIRED)
endforeach()
cmake_path(GET TORCH_torch_LIBRARY PARENT_PATH torch_folder)

if(KEEL_CUDA)
  set(KEEL_VENDOR_COLLECTIVES NCCL)
elseif(EXISTS ${torch_folder}/libtorch_hip.so)
  set(KEEL_VENDOR_COLLECTIVES RCCL)
elseif(EXISTS ${torch_folder}/libtorch_xpu.so)
  set(KEEL_VENDOR_COLLECTIVES XCCL)
endif()
