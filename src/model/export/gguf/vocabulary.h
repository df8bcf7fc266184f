// A model's tokenizer as the keys of a GGUF file.
#pragma once

#include "model/export/gguf/metadata.h"
#include "text/tokenizer/tokenizer.h"

namespace keel::gguf {

// Whether its tokens take the white space after them along exactly as Phi-3's do. No key says so: llama.cpp
// goes by the model's name.
bool strips_like_phi3(const Tokenizer& tokenizer);

// `tokenizer` is the one in `folder`. Both refuse what llama.cpp cannot follow.

// The pipeline, the tokens and their types, and the merges or the scores that stand for them.
void add_vocabulary(const Path& folder, const Tokenizer& tokenizer, Metadata& out);
// The ids that begin, end and pad a text, and the chat templates.
void add_markers(const Path& folder, const Tokenizer& tokenizer, Metadata& out);

}  // namespace keel::gguf
