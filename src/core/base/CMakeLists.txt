find_package(fmt REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
keel_library(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads PRIVATE PkgConfig::xxhash)
