keel_library(scheduler PUBLIC keel_corpus keel_layout keel_run)
