keel_library(scheduler PUBLIC keel_layout)
