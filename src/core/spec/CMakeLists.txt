keel_library(spec PUBLIC keel_base)
