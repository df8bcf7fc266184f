keel_library(supervise PUBLIC keel_run keel_layout keel_data keel_tokenizer)
# A launcher works only with the MPI that it came with.
if(MPI_FOUND)
  set_source_files_properties(launcher.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_MPIRUN="${MPIEXEC_EXECUTABLE}")
endif()
