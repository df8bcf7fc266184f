keel_library(data PUBLIC keel_base keel_dialogue keel_corpus keel_tokenizer PRIVATE keel_hub TEST_LINKS keel_recipe)
