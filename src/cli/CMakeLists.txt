find_package(CLI11 REQUIRED)
keel_library(cli PUBLIC keel_base keel_chat keel_corpus keel_data keel_drill keel_judge keel_observe keel_plan keel_report
             keel_ship keel_simulate keel_supervise PRIVATE keel_release CLI11::CLI11)
keel_program(keel main.cpp keel_cli)
