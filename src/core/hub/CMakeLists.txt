keel_library(hub PUBLIC keel_base)
