// Any bytes as a record. It must be refused, or give whole turns that can be read again.
#include "text/dialogue/dialogue.h"

#include "base/json.h"
#include "support/fuzzer.h"
#include "text/dialogue/trained_turns.h"

void keel::fuzz(std::string_view input) {
  Json dialogue = read_dialogue(parse_json(input, "input"));
  choose_trained_turns(dialogue, {}, "prompt");
  must_accept([&] {
    if (!is_dialogue(dialogue)) fail("a dialogue is not known as one");
    for (const Json& turn : dialogue.at("messages")) {
      if (!turn.at("role").is_string() || (turn.at("content").is_null() && turn["role"] != "assistant"))
        fail("a turn lacks its role or content");
    }
    if (read_dialogue(dialogue).at("messages").size() < dialogue.at("messages").size())
      fail("a turn was lost");
  });
}
