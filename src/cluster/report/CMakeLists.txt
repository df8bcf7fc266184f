find_package(simdjson REQUIRED)
keel_library(report PUBLIC keel_run keel_site PRIVATE keel_supervise simdjson::simdjson)
