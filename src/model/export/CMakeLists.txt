keel_library(export PUBLIC keel_model keel_tokenizer PRIVATE keel_dialogue keel_corpus)
