keel_library(data PUBLIC keel_base keel_corpus keel_recipe keel_tokenizer)
