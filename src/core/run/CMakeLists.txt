keel_library(run PUBLIC keel_weights keel_hub keel_recipe)
