keel_library(drill PUBLIC keel_supervise)
