keel_library(listing PUBLIC keel_corpus)
