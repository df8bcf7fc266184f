// How a model wants a conversation written: its chat template, its special tokens and the ids that stop it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/path.h"
#include "text/tokenizer/tokenizer.h"

namespace keel {

// The time that a template is told for training and scoring, 2025-01-01 00:00 UTC, so that neither depends on
// the day.
inline constexpr int64_t kTrainingTimeSeconds = 1'735'689'600;

// How to finish a last turn that the template leaves open, so that it ends as an earlier one would.
struct Closing {
  std::string replaced;  // what only a last turn ends with, such as a line break
  std::string text;      // ends with the token
  TokenId id = 0;
};

// What a template writes after an assistant's turn.
struct TurnEnd {
  std::string marker;        // empty if none was found
  std::vector<TokenId> ids;  // the marker's, then that of turns before the last if it differs
  std::string problem;       // if there are no ids: why, and the cure
  // Only for a template that leaves the last turn open:
  std::optional<Closing> after_answer, after_calls;
};

// Immutable, cheap to copy and safe to share between threads. dialogue.h says what a dialogue is.
class ChatFormat {
 public:
  // Reads chat_template.jinja in `folder`, else the template or the named templates of kTemplateConfigs.
  // Empty if the model has none. `end_of_turn` names the marker where the template does not show it.
  static std::optional<ChatFormat> load(const Path& folder, const Tokenizer& tokenizer,
                                        const std::optional<std::string>& end_of_turn = {});

  // The default template, as written.
  const std::string& source() const;
  // Those of find_stop_ids, then the ends of a turn and of its calls.
  const std::vector<TokenId>& stop_ids() const;

  // Refuses what the template refuses.
  std::string render(const Json& dialogue, bool add_generation_prompt,
                     int64_t now_seconds = kTrainingTimeSeconds) const;
  // Empty where render() refuses.
  std::optional<std::string> try_render(const Json& dialogue, bool add_generation_prompt = false) const;
  const TurnEnd& turn_end() const;
  // Whether the template writes a call's arguments as JSON only if they are that already. Most take an
  // object.
  bool wants_arguments_as_text() const;
  const Tokenizer& tokenizer() const;
  // Stands for all that a dialogue's ids and labels depend on, but the tokenizer.
  const std::string& hash() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// The ids that stop a model with or without a template: its EOS ids, then generation_config.json's.
std::vector<TokenId> find_stop_ids(const Path& folder, const Tokenizer& tokenizer);

}  // namespace keel
