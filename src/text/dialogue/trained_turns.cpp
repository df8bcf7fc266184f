#include "text/dialogue/trained_turns.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/encoding.h"
#include "base/json.h"
#include "base/search.h"
#include "base/strings.h"
#include "text/dialogue/fields.h"

namespace keel {
namespace {

using Keys = std::initializer_list<const char*>;

// With each of these, 1 or true trains a turn, and 0 or false does not. "masked" says the opposite.
constexpr auto kMaskKeys = std::to_array<std::string_view>(
    {"weight", "loss_weight", "loss", "loss_scale", "loss_mask", "step_loss_mask", "train", "training",
     "trainable", "learn", "label", "masked"});

// Also as a cell of CSV holds it.
std::optional<double> number_in(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number()) return value.get<double>();
  if (!value.is_string()) return std::nullopt;
  const Json parsed = Json::parse(lower_trimmed(string_in(value)), nullptr, /*allow_exceptions=*/false);
  return parsed.is_boolean() || parsed.is_number() ? number_in(parsed) : std::nullopt;
}

// "lossWeight", "Loss weight" and "loss-weight" give "loss_weight".
std::string snake_case(std::string_view key) {
  std::string plain;
  for (bool follows_lower = false; const unsigned char c : trimmed(key)) {
    if (std::exchange(follows_lower, std::islower(c) != 0) && std::isupper(c) != 0) plain += '_';
    plain += c == '-' || c == ' ' ? '_' : static_cast<char>(std::tolower(c));
  }
  return plain;
}

bool has_word(std::string_view key, Keys words) {
  const std::string plain = snake_case(key);
  return std::ranges::any_of(std::views::split(plain, '_'), [&](const auto& word) {
    return std::ranges::count(words, std::string_view(word.begin(), word.end())) > 0;
  });
}

bool is_mask_key(std::string_view key) { return std::ranges::count(kMaskKeys, snake_case(key)) > 0; }

// Whether the key of a turn or of a part looks like a mask, known or not.
bool is_mask(const std::string& key, const Json& value) {
  if (value.empty() || (value.is_string() && string_in(value).empty())) return false;
  // NeMo's labels are text, and describe the turn.
  if (key == "label") return !value.is_string() && (number_in(value) == 0 || number_in(value) == 1);
  if (is_mask_key(key)) return true;
  if (value.is_object() && has_word(key, {"meta", "metadata", "extra"})) {
    for (const auto& [inner, setting] : value.items()) {
      if (is_mask_key(inner) && number_in(setting) == 0) return true;
    }
  }
  return (value.is_structured() || number_in(value)) &&
         has_word(key, {"mask", "masked", "loss", "train", "training", "trainable", "weight", "ignore",
                        "skip", "exclude", "supervise", "supervised", "target"});
}

Json masks_of(const Json& object) {
  Json masks = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (is_mask(key, value)) masks[key] = value;
  }
  return masks;
}

bool read_switch(const std::string& owner, const std::string& key, const Json& value) {
  const std::optional<double> number = number_in(value);
  if (number != 0 && number != 1) {
    reject("{}has {}: {}, and Keel trains a turn wholly or not at all. Make it 0 or 1", owner, quote(key),
           excerpt(json_line(value)));
  }
  return number == 1;
}

// Removes the turn's masks, and gives what they say.
std::optional<bool> take_mask(Json& turn, const std::string& name) {
  std::optional<bool> is_trained;
  const Json masks = masks_of(turn);
  for (const auto& [key, value] : masks.items()) {
    if (!is_mask_key(key)) {
      reject(R"({} has {}: {}, a mask that Keel cannot follow. Give the whole turn "weight": 0 or 1 instead)",
             name, quote(key), excerpt(json_line(value)));
    }
    const bool trains = read_switch(name + " ", key, value) != (snake_case(key) == "masked");
    if (is_trained == !trains)
      reject(
          "{} is both to be trained and not, by {} and by another key or its place in the prompt. Keep one",
          name, quote(key));
    if (trains && turn["role"] != "assistant") {
      reject("{} asks with {} to be trained, and Keel trains only the assistant's turns. Remove that key",
             name, quote(key));
    }
    is_trained = trains;
    turn.erase(key);
  }
  return is_trained;
}

void refuse_media(const Json& object, const std::string& owner) {
  const auto key = first_filled(
      object, {"images", "image", "image_url", "image_urls", "image_path", "image_paths", "audios", "audio",
               "audio_url", "audio_path", "videos", "video", "video_url", "video_path"});
  if (!key || object[*key] == "[]" || object[*key] == false) return;
  reject("{}has {}, and Keel trains on text alone, not on images, audio or video. Remove the record", owner,
         quote(*key));
}

// Written there, it cannot be told from the answer.
void refuse_inline_result(const Json& turn, const std::string& name) {
  const std::string_view content = string_in(turn["content"]);
  if (content.find("</tool_response>", content.find("<tool_response>")) == kNone &&
      content.find("<tool_response|>", content.find("<|tool_response>")) == kNone)
    return;
  reject(
      R"({} has a tool's result within the assistant's text, where it would be trained. Make it a turn with the role "tool")",
      name);
}

bool shows_media(const Json& messages) {
  const std::string text = json_line(messages);
  return contains(text, "<image") || contains(text, "<audio") || contains(text, "<video");
}

// `is_named` if the user has said which fields hold the dialogue.
void refuse_unused_answers(const Json& record, bool is_named, const std::string& prompt_field) {
  const bool is_answered = record["messages"].back()["role"] == "assistant";
  if (!is_named || !is_answered) refuse_preference_pair(record, prompt_field);
  if (const auto answer = first_filled(record, {"completion", "response", "output", "answer"});
      answer && !is_answered) {
    reject(
        "ends with no answer, and has one in {0}. Name both fields, as in field = [{1}, {0}], or "
        "with --field twice",
        quote(*answer), quote(prompt_field));
  }
}

// KTO's label judges the last answer alone. Returns whether there is one.
bool read_label(const Json& record, bool is_table) {
  bool is_judged = false;
  for (const std::string key : {"label", "kto_tag"}) {
    if (!has_field(record, key)) continue;
    const Json& label = record[key];
    const std::string word = lower_trimmed(label.is_string() ? label.get<std::string>() : json_line(label));
    // In a table of the user's own, a number is more likely a class.
    if (is_table && key == "label" && word != "true" && word != "false") continue;
    if (number_in(label) == 0 || number_in(label) == -1) {
      reject(
          "has {}: {}, which marks its answer as undesirable, as for KTO. Keep only the others with a filter "
          "on that field",
          quote(key), word);
    }
    is_judged |= number_in(label) == 1;
  }
  return is_judged;
}

// Whether the record's own weights and switches let it be trained.
bool is_wanted(const Json& record, bool is_table) {
  bool wanted = true;
  for (const auto& [given, value] : record.items()) {
    const std::string key = snake_case(given);
    const bool is_weight = key == "loss_weight" || key == "sample_weight" || key == "loss_scale" ||
                           (key == "weight" && !is_table);
    // As a number, a record's loss is more likely one that was measured.
    const bool is_switch = value.is_boolean() && key != "label" && is_mask_key(key) && !is_table;
    if ((is_weight || is_switch) && first_filled(record, {given.c_str()}))
      wanted &= read_switch("", given, value) != (key == "masked");
  }
  return wanted;
}

// Whether a field of the record chooses turns or tokens.
bool is_record_mask(const std::string& key, const Json& value) {
  if (value.empty()) return false;
  if (has_word(key, {"mask", "masks"})) return true;
  if (snake_case(key).starts_with("train_on_")) return value == true;
  if (!value.is_array() || value == Json::array({"assistant"}) || value == Json::array({"gpt"})) return false;
  return has_word(key, {"weights", "train", "trainable", "loss"}) ||
         (key == "labels" && value[0].is_boolean());
}

// NeMo names the roles that are not trained, and other tools list tokens or ranges.
void check_record_masks(const Json& record) {
  for (const auto& [key, value] : record.items()) {
    if (!is_record_mask(key, value)) continue;
    const std::string roles = value.is_string() ? lower_trimmed(string_in(value)) : "?";
    const auto is_context = [](const auto& word) {
      const std::string role = lower_trimmed(std::string_view(word.begin(), word.end()));
      return role == "user" || role == "human" || role == "system" || role == "tool";
    };
    if (std::ranges::all_of(std::views::split(roles, ','), is_context)) continue;
    reject(
        R"(has {}: {}, and Keel trains the assistant's turns. Remove it, and give "weight": 0 to those to leave out)",
        quote(key), excerpt(json_line(value)));
  }
}

}  // namespace

void choose_trained_turns(Json& dialogue, const std::vector<std::string>& fields,
                          const std::string& prompt_field) {
  const bool is_named = !fields.empty() && fields != CorpusOptions().fields;
  // Any table can be made into exchanges, and its other columns mean what they may.
  const bool is_table =
      is_named && !has_word(fields.back(), {"messages", "conversations", "conversation", "completion",
                                            "response", "output", "answer", "chosen"});
  refuse_unused_answers(dialogue, is_named, prompt_field);
  const bool is_judged = read_label(dialogue, is_table);
  const bool is_flat_table = is_table && fields.size() > 1;
  if (!is_flat_table || shows_media(dialogue["messages"])) refuse_media(dialogue, "");
  if (!is_flat_table) check_record_masks(dialogue);
  const bool is_kept = is_wanted(dialogue, is_flat_table);

  Json& messages = dialogue["messages"];
  size_t last_question = 0;
  for (size_t i = 0; i < messages.size(); ++i)
    last_question = messages[i]["role"] == "user" ? i : last_question;
  for (size_t i = 0; i < messages.size(); ++i) {
    Json& turn = messages[i];
    const std::string name = fmt::format("turn {}", i + 1);
    refuse_media(turn, name + " ");
    const bool is_trained = take_mask(turn, name).value_or(!is_judged || i > last_question) && is_kept;
    if (turn["role"] != "assistant") continue;
    if (is_trained) {
      refuse_inline_result(turn, name);
    } else {
      turn["weight"] = 0;
    }
  }
}

void refuse_preference_pair(const Json& record, const std::string& prompt_field) {
  const auto pair = first_filled(record, {"rejected", "chosen", "rejected_response", "rejected_messages",
                                          "chosen_response", "non_preferred_output", "preferred_output"});
  if (pair) {
    reject(R"(is a preference pair, as it has {}. For DPO, set format = "preference" in a recipe. )"
           R"(To train on the better answers alone, name the fields of the )"
           R"(prompt and of that answer, as in field = [{}, "chosen"], or with --field twice)",
           quote(*pair), quote(prompt_field));
  }
}

void move_masks_to_turn(Json& parts, Json& turn, const std::string& name) {
  std::optional<Json> shared;
  for (Json& part : parts) {
    if (type_of_part(part) == "tool_result") continue;
    const Json masks = part.is_object() ? masks_of(part) : Json::object();
    // A part with no mask is trained, like one that asks for that.
    const auto trains = [&](const Json& some) {
      Json alone = {{"role", "assistant"}};
      alone.update(some);
      return take_mask(alone, name).value_or(true);
    };
    bool differs = trains(masks) != trains(shared.value_or(masks));
    for (const auto& mask : masks.items()) {
      differs |= turn.value(mask.key(), mask.value()) != mask.value();
      turn[mask.key()] = take_field(part, mask.key());
    }
    if (differs)
      reject("{} has parts whose masks differ, and Keel trains a turn wholly or not at all. Make them agree",
             name);
    shared = masks;
  }
}

bool has_same_mask(const Json& turn, const Json& other) { return masks_of(turn) == masks_of(other); }

}  // namespace keel
