keel_library(layout PUBLIC keel_spec keel_recipe)
