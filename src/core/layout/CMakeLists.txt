keel_library(layout PUBLIC keel_weights keel_recipe)
