#include "text/tokenizer/eos_ids.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <regex>

#include "base/error.h"
#include "base/json.h"
#include "base/note_once.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/tokenizer_config.h"

namespace keel {
namespace {

constexpr const char* kEosKey = "eos_token_id";

// As the file gives them, so they may be beyond the vocabulary.
std::vector<int64_t> ids_in(const Path& file) {
  std::vector<int64_t> ids;
  // Iterating gives the items of a list, a lone value once, and nothing for null.
  for (const Json& id : read_setting(file, kEosKey)) {
    if (!id.is_number_integer())
      refuse("{}: eos_token_id has {:.80}, and ids are integers; correct it", file, json_line(id));
    ids.push_back(id);
  }
  return ids;
}

// Tells the ids that were meant from stale ones, by an EOS that is beyond doubt: the tokenizer's own, or else
// a listed id that is spelt like one.
class EosIds {
 public:
  EosIds(const Path& folder, const Tokenizer& tokenizer)
      : config_(folder / "config.json"),
        generation_(folder / "generation_config.json"),
        tokenizer_(tokenizer) {
    const std::optional<std::string> name = read_named_token(folder, "eos_token");
    if (name) sure_ = tokenizer.find(*name);
    for (const Path& file : {config_, generation_}) {
      if (sure_) return;
      const std::vector<int64_t> ids = ids_in(file);
      const auto found = std::ranges::find_if(ids, [&](int64_t id) { return is_sound(id); });
      if (found != ids.end()) sure_ = static_cast<TokenId>(*found);
    }
    if (name && !sure_) {
      refuse(
          "{}: the tokenizer's eos_token, {}, is not a token that the embedding has a row for; correct it in "
          "tokenizer_config.json, or list it in model.add_tokens",
          folder, json_line(*name));
    }
  }

  // A list with a sound id was written for this tokenizer, so its other added tokens are meant too.
  std::vector<TokenId> of_config() const {
    const bool is_meant = has_sound(config_);
    std::vector<TokenId> ids =
        kept(config_, [&](TokenId id) { return is_sound(id) || (is_meant && is_added(id)); });
    if (ids.empty() && sure_) ids.push_back(*sure_);
    return ids;
  }

  // People also stop at ordinary text here, and libraries copy a stale id from config.json.
  std::vector<TokenId> of_generation() const {
    const bool is_meant = has_sound(generation_);
    const std::vector<int64_t> listed = ids_in(config_);
    const std::vector<TokenId> sound = of_config();
    return kept(generation_, [&](TokenId id) {
      const bool is_stale = std::ranges::count(listed, id) > 0 && std::ranges::count(sound, id) == 0;
      return is_sound(id) || (!is_stale && (is_meant || is_added(id)));
    });
  }

 private:
  bool exists(int64_t id) const { return id >= 0 && id < tokenizer_.size(); }
  bool is_added(TokenId id) const { return tokenizer_.tables().added_spellings.contains(id); }
  bool is_sound(int64_t id) const {
    return exists(id) && (id == sure_ || is_spelt_like_an_end(tokenizer_, static_cast<TokenId>(id)));
  }
  bool has_sound(const Path& file) const {
    return std::ranges::any_of(ids_in(file), [&](int64_t id) { return is_sound(id); });
  }

  // With no EOS to go by, the file is believed.
  std::vector<TokenId> kept(const Path& file, const std::function<bool(TokenId)>& is_meant) const {
    std::vector<TokenId> ids;
    for (const int64_t listed : ids_in(file)) {
      const auto id = static_cast<TokenId>(listed);
      if (exists(listed) && (!sure_ || is_meant(id))) {
        ids.push_back(id);
      } else if (sure_) {
        // With no folder, since a run reads the same file again in a copy.
        note_once(
            fmt::format("the model's {} gives eos_token_id {}, which is {}; the tokenizer's EOS is {}, id {}",
                        file.filename(), listed,
                        exists(listed) ? "the token " + json_line(tokenizer_.spelling(id)) : "no token",
                        json_line(tokenizer_.spelling(*sure_)), *sure_));
      } else {
        refuse(
            "{}: eos_token_id = {} is not an id of the tokenizer, whose ids run from 0 to {}; correct it, or "
            "use the model's own tokenizer",
            file, listed, tokenizer_.size() - 1);
      }
    }
    return ids;
  }

  Path config_;
  Path generation_;
  const Tokenizer& tokenizer_;
  std::optional<TokenId> sure_;
};

void put_first(std::vector<TokenId>& ids, TokenId id) {
  std::erase(ids, id);
  ids.insert(ids.begin(), id);
}

Json as_setting(const std::vector<TokenId>& ids) { return ids.size() == 1 ? Json(ids[0]) : Json(ids); }

}  // namespace

bool is_spelt_like_an_end(const Tokenizer& tokenizer, TokenId id) {
  // Not the end of a header, a role, an image or a thought.
  static const std::regex kEnd(
      "^(s|return|(im|turn|assistant|text|response|message)?end)$|eo[stdm](id|token)?$|"
      "end(of)?(text|turn|sentence|sequence|doc|document|utterance|response|message)(id|token)?$");
  const std::string spelling = tokenizer.spelling(id);
  std::string letters;
  for (const unsigned char c : spelling) {
    if (c < 0x80 && std::isalpha(c) != 0) letters += static_cast<char>(std::tolower(c));
  }
  return (spelling.ends_with('>') || spelling.ends_with(']')) &&
         (letters != "s" || spelling.starts_with("</")) && letters.size() < 64 &&
         std::regex_search(letters, kEnd);
}

std::vector<TokenId> find_eos_ids(const Path& folder, const Tokenizer& tokenizer) {
  return EosIds(folder, tokenizer).of_config();
}

std::vector<TokenId> find_generation_eos_ids(const Path& folder, const Tokenizer& tokenizer) {
  return EosIds(folder, tokenizer).of_generation();
}

void write_eos_ids(const Path& folder, const Tokenizer& tokenizer, Json& config,
                   std::optional<TokenId> chosen) {
  const Path file = folder / "generation_config.json";
  const EosIds found(folder, tokenizer);
  std::vector<TokenId> ids = found.of_config();
  std::vector<TokenId> stops = found.of_generation();
  const bool is_new = chosen && (ids.empty() || ids.front() != *chosen);
  if (is_new) put_first(ids, *chosen);
  if (ids.empty()) return;
  if (!std::ranges::equal(ids, ids_in(folder / "config.json"))) config[kEosKey] = as_setting(ids);
  // Once this file is there, transformers no longer looks for them in config.json.
  if (!fs::exists(file) || (!is_new && std::ranges::equal(stops, ids_in(file)))) return;
  put_first(stops, ids.front());
  Json generation = read_json_object(file);
  generation[kEosKey] = as_setting(stops);
  // With this mark, transformers 4 may make the settings anew from config.json.
  generation.erase("_from_model_config");
  write_json_atomic(file, generation);
}

}  // namespace keel
