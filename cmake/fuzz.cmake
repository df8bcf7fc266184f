# With KEEL_FUZZ, each NAME_fuzz.cpp becomes the libFuzzer program fuzz/NAME, and all code is built with the
# address and undefined-behaviour sanitizers. scripts/fuzz.sh builds and runs them.
option(KEEL_FUZZ "Build the libFuzzer programs, which needs clang" OFF)

if(KEEL_FUZZ)
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    message(FATAL_ERROR "KEEL_FUZZ needs clang, not ${CMAKE_CXX_COMPILER_ID}; use scripts/fuzz.sh")
  endif()
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  add_custom_target(fuzzers)
endif()

# keel_fuzzers(LIBRARY sources...) Without KEEL_FUZZ the sources are still compiled with the tests, so that they
# cannot fall behind the code they call.
function(keel_fuzzers library)
  foreach(source ${ARGN})
    cmake_path(GET source STEM target)
    if(KEEL_FUZZ)
      string(REGEX REPLACE "_fuzz$" "" name ${target})
      add_executable(${target} ${source})
      target_link_options(${target} PRIVATE -fsanitize=fuzzer)
      set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
      add_dependencies(fuzzers ${target})
    elseif(KEEL_TESTS)
      add_library(${target} OBJECT ${source})
      target_compile_options(${target} PRIVATE -O0)
    else()
      continue()
    endif()
    keel_product_options(${target})
    target_link_libraries(${target} PRIVATE ${library})
  endforeach()
endfunction()
