pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
keel_library(corpus PUBLIC keel_base PRIVATE PkgConfig::utf8proc)
