keel_library(supervise PUBLIC keel_run keel_layout keel_data keel_tokenizer)
