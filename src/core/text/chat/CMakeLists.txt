keel_library(chat PUBLIC keel_base keel_corpus keel_tokenizer keel_template)
