find_package(CLI11 REQUIRED)
keel_library(cli PUBLIC keel_base keel_corpus keel_data keel_supervise keel_drill keel_plan keel_simulate
             $<TARGET_NAME_IF_EXISTS:keel_chat> $<TARGET_NAME_IF_EXISTS:keel_judge> $<TARGET_NAME_IF_EXISTS:keel_ship>
             $<TARGET_NAME_IF_EXISTS:keel_observe> $<TARGET_NAME_IF_EXISTS:keel_report>
             PRIVATE CLI11::CLI11)
keel_program(keel main.cpp keel_cli)
target_compile_definitions(keel PRIVATE KEEL_VERSION="${PROJECT_VERSION}")
