keel_library(supervise PUBLIC keel_run keel_layout keel_data keel_tokenizer keel_scheduler keel_site keel_ship
             PRIVATE keel_release)
include(versions.cmake)
# A launcher works only with the MPI that it came with.
if(KEEL_MPI AND MPIEXEC_EXECUTABLE)
  set_source_files_properties(launcher.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_MPIRUN="${MPIEXEC_EXECUTABLE}")
endif()
set_source_files_properties(failure_test.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_SHARED_DATA="${PROJECT_SOURCE_DIR}/../shared/data")
if(KEEL_TESTS)
  keel_program(bench_supervisor ${PROJECT_SOURCE_DIR}/bench/supervisor.cpp keel_supervise)
endif()
