// Honours or refuses the fields with which data sets say what is to be trained. Each function throws
// BadRecord, with no place.
#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace keel {

// Leaves "weight": 0 on each assistant's turn that is not to be trained, and no other such field. `dialogue`
// is from read_dialogue with these `fields`. `prompt_field` is from prompt_field_of, for a cure.
void choose_trained_turns(Json& dialogue, const std::vector<std::string>& fields,
                          const std::string& prompt_field);

void refuse_preference_pair(const Json& record, const std::string& prompt_field);

// For the reader of turns, which joins the parts of one, and some turns with others.
void move_masks_to_turn(Json& parts, Json& turn, const std::string& name);
bool has_same_mask(const Json& turn, const Json& other);

}  // namespace keel
