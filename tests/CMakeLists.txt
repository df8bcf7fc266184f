add_library(keel_test_support INTERFACE)
target_include_directories(keel_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(keel_test_support INTERFACE GTest::gmock GTest::gtest_main ${RAPIDCHECK_LIBRARY})

# For LD_PRELOAD, also into programs that are built without sanitizers.
foreach(name llama-flush mock-flock)
  string(REPLACE "-" "_" source support/${name}.cpp)
  add_library(${name} MODULE ${source})
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

# Tests of the built programs against outside references: one CTest test a file. Files under shared_data/
# read the public data beside the checkout, and those under long/ are left to `./run test --long`.
set(KEEL_REFERENCE_PYTHON "" CACHE FILEPATH "Python with the packages of tests/requirements.txt")
if(NOT KEEL_REFERENCE_PYTHON)
  message(STATUS "KEEL_REFERENCE_PYTHON is not set: the tests against outside references are left out")
  return()
endif()

add_dependencies(threaded keel)
set(environment KEEL_BUILD=${PROJECT_BINARY_DIR})
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -fsanitize)
  list(APPEND environment KEEL_SANITIZED=1)
endif()
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(file ${files})
  string(REGEX REPLACE "test_(.*)\\.py$" "\\1" name ${file})
  set(labels "")
  if(file MATCHES "shared_data/")
    list(APPEND labels shared-data)
  endif()
  if(file MATCHES "long/")
    list(APPEND labels long)
  endif()
  if(name MATCHES "${KEEL_THREADED_TESTS}")
    list(APPEND labels threaded)
  endif()
  add_test(NAME ${name} COMMAND ${KEEL_REFERENCE_PYTHON} -m pytest -q -rs ${file}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77 TIMEOUT 3000
                                          ENVIRONMENT "${environment}")
  if(long IN_LIST labels)
    # They start first, so that none runs alone at the end.
    set_tests_properties(${name} PROPERTIES COST 1000 TIMEOUT 9000)
  endif()
endforeach()
# On a busy machine Slurm starts jobs late, and so in another order.
set_tests_properties(long/simulate_slurm PROPERTIES RUN_SERIAL ON)
