keel_library(weights PUBLIC keel_spec PRIVATE keel_hub)
