keel_library(run PUBLIC keel_model keel_recipe keel_data)
set_source_files_properties(published_status_test.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
