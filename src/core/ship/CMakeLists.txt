keel_library(ship PUBLIC keel_run keel_tokenizer PRIVATE keel_chat keel_corpus)
