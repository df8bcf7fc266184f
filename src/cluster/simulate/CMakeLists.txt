find_package(simdjson REQUIRED)
keel_library(simulate PUBLIC keel_base keel_listing keel_site PRIVATE keel_data keel_recipe simdjson::simdjson)
