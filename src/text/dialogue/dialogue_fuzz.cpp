// Any bytes as a record. It must be refused, or give whole turns that can be read again.
#include "text/dialogue/dialogue.h"

#include "base/error.h"
#include "base/json.h"
#include "text/dialogue/trained_turns.h"

namespace keel {
namespace {

void check(std::string_view input) {
  Json dialogue;
  try {
    dialogue = read_dialogue(parse_json(input, "input"));
    choose_trained_turns(dialogue, {}, "prompt");
  } catch (const InputError&) {
    return;
  }
  if (!is_dialogue(dialogue)) fail("a dialogue is not known as one");
  for (const Json& turn : dialogue.at("messages")) {
    if (!turn.at("role").is_string() || (turn.at("content").is_null() && turn["role"] != "assistant"))
      fail("a turn lacks its role or content");
  }
  if (read_dialogue(dialogue).at("messages").size() < dialogue.at("messages").size()) fail("a turn was lost");
}

}  // namespace
}  // namespace keel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  keel::check({reinterpret_cast<const char*>(data), size});
  return 0;
}
