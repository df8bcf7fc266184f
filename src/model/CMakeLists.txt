keel_library(model PUBLIC keel_base keel_hub PRIVATE keel_dialogue)
