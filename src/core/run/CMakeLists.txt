keel_library(run PUBLIC keel_weights keel_hub keel_recipe PRIVATE keel_data)
if(EXISTS ${PROJECT_SOURCE_DIR}/src/core/data/chat_files.h)
  set_source_files_properties(recipe_model.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_CHAT)
endif()
