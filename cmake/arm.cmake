# The toolchain of `./run build arm`, from what scripts/arm.sh installs.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER $ENV{KEEL_ARM}/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_SYSROOT $ENV{KEEL_ARM}/debian)
set(CMAKE_FIND_ROOT_PATH $ENV{KEEL_ARM}/wheels/torch)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

# conda-forge's compiler does not know Debian's folders for one architecture.
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(libraries ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu)
set(CMAKE_CXX_FLAGS_INIT "-B${libraries} -idirafter ${CMAKE_SYSROOT}/usr/include/aarch64-linux-gnu")
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(PKG_CONFIG_ARGN --dont-define-prefix CACHE STRING "")
set(OpenMP_gomp_LIBRARY $ENV{KEEL_ARM}/wheels/torch/lib/libgomp.so.1 CACHE FILEPATH "The one that LibTorch loads")

# The compiler's libstdc++ is newer than Debian's.
file(GLOB runtime $ENV{KEEL_ARM}/lib/gcc/aarch64-conda-linux-gnu/*)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-Wl,-rpath,${runtime} -Wl,-rpath-link,${libraries}")
set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_SYSROOT}/usr/bin/qemu-aarch64 -L ${CMAKE_SYSROOT})
