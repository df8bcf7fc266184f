// Reads a record that holds a dialogue, in any of the layouts that data sets use.
//
// A dialogue is a JSON object. Its "messages" are objects with a "role" and a "content", which only an
// assistant's may have as null; "tools", "documents" and "chat_template_kwargs" also go to the template. The
// least one is
//
//   {"messages": [{"role": "user", "content": "Allegra!"}]}
#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/path.h"
#include "text/corpus/corpus_options.h"

namespace keel {

// Whether `record` is in one of the layouts: messages, ShareGPT, Alpaca, completion or "### Human:" text.
bool is_dialogue(const Json& record);
// Whether the first record is one and has no "text" field, for files of several kinds, as in a run's
// validation folder. Never if `options` name a format or a field.
bool holds_dialogues(const Path& file, CorpusOptions options = {});
// Such as `"id", "body"`, for a message.
std::string list_keys(const Json& record);
// The field that most likely holds what is asked, for a message.
std::string prompt_field_of(const Json& record);

// The record as a dialogue, which keeps the record's other fields. `fields`, unless it is the default, names
// the one field that holds the turns, or the user's and the assistant's. Throws BadRecord, with no place.
Json read_dialogue(Json record, const std::vector<std::string>& fields = {"text"});

// The dialogue without the assistant's turns at its end, for a model to answer. Throws BadRecord if no turn
// is left.
Json without_answer(Json dialogue);

}  // namespace keel
