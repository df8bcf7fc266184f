keel_library(layout PUBLIC keel_model)
