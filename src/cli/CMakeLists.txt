find_package(CLI11 REQUIRED)
keel_library(cli PUBLIC keel_base keel_chat keel_corpus keel_data keel_drill keel_judge keel_observe keel_plan keel_report
             keel_ship keel_simulate keel_supervise PRIVATE keel_release CLI11::CLI11)
# Parsing a command line takes no time, and optimising the parser takes half a minute.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
keel_program(keel main.cpp keel_cli)
