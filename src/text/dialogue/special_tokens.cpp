#include "text/dialogue/special_tokens.h"

#include <algorithm>
#include <map>

#include "base/encoding.h"
#include "base/json.h"
#include "base/search.h"
#include "text/dialogue/template_files.h"
#include "text/dialogue/turn_end.h"

namespace keel {
namespace {

constexpr std::string_view kBrackets = "<>[]";
// Their neighbours in ASCII, so that sorted keys keep their order.
constexpr std::string_view kStandIns = ";?Z^";
constexpr char kBlank = '~';

bool is_in_brackets(std::string_view token) {
  return token.size() > 2 && kBrackets.find(token.front()) != kNone && kBrackets.find(token.back()) != kNone;
}

// What the template writes around the turns of any dialogue.
std::string frame_of(const ChatFormat& chat) {
  try {
    return sample_text(chat);
  } catch (const InputError&) {
    return {};
  }
}

// A byte for each of `text`, which is 1 where `masked` has a stand-in. Empty if they differ in any other way.
std::string find_stand_ins(std::string_view text, std::string_view masked) {
  if (text.size() != masked.size()) return {};
  std::string where(text.size(), 0);
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == masked[at]) continue;
    if (masked[at] != kBlank && kBrackets.find(text[at]) == kNone) return {};
    where[at] = 1;
  }
  return where;
}

// The part of a dialogue that has `token`, for a message.
std::string part_with(const Json& dialogue, const std::string& token) {
  const Json& messages = dialogue.at("messages");
  for (size_t turn = 0; turn < messages.size(); ++turn) {
    if (json_line(messages[turn]).find(token) != kNone) return fmt::format("turn {}", turn + 1);
  }
  return "its text";
}

}  // namespace

SpecialTokens::SpecialTokens(const Tokenizer& tokenizer, const std::optional<ChatFormat>& chat,
                             const CorpusOptions& options, const std::vector<std::string>& added, TokenId eos)
    : tokenizer_(tokenizer), refuses_(options.special_tokens.empty()), is_recipes_(!options.source.empty()) {
  if (options.special_tokens == "tokens") return;
  std::vector<TokenId> ends = chat ? chat->stop_ids() : std::vector<TokenId>();
  ends.insert(ends.end(), {eos, added_bos_id(tokenizer).value_or(eos)});
  const std::string frame = chat ? frame_of(*chat) : "";
  for (const AddedToken& token : tokenizer.added_tokens(/*with_rowless=*/true)) {
    const std::string& content = token.content;
    const bool is_marker = is_in_brackets(content);
    const bool frames_turns =
        std::ranges::count(ends, token.id) > 0 || (is_marker && frame.find(content) != kNone);
    const bool is_reserved = frames_turns || (token.special && std::ranges::count(added, content) == 0);
    if (!is_reserved && !(chat && is_marker && chat->source().find(content) != kNone)) continue;
    in_dialogues_.push_back(token.id);
    if (token.special) in_text_.push_back(token.id);
    if (!is_reserved) authors_markers_.push_back(content);
  }
}

std::string SpecialTokens::key() const {
  return in_dialogues_.empty() ? "" : json_line({in_text_, in_dialogues_, authors_markers_});
}

void SpecialTokens::encode(Encoder& encoder, std::string_view text, std::vector<TokenId>& ids) const {
  const std::optional<TokenId> found = encoder.encode(text, ids, {.ids = in_text_});
  if (!found || !refuses_) return;
  const std::string token = tokenizer_.spelling(*found);
  const size_t at = text.find(token) == kNone ? 0 : text.find(token);
  throw SpecialTokenFound(fmt::format("has the special token {} in its text, at `{}`; {}", quote(token),
                                      excerpt(text.substr(at)), both_cures()),
                          std::ranges::count(text.substr(0, at), '\n'));
}

TokensAsText SpecialTokens::find_in_dialogue(Encoder& encoder, const Json& dialogue, const std::string& text,
                                             const std::function<std::string(const Json&)>& render) const {
  if (in_dialogues_.empty()) return {};
  Json masked = dialogue;
  bool has_changed = false;
  for (Json& turn : masked.at("messages")) {
    const bool is_authors =
        turn["role"] == "assistant" || turn["role"] == "system" || turn["role"] == "developer";
    for (const auto& [key, value] : turn.items())
      has_changed |= mask_tokens(encoder, value, is_authors && key == "content");
  }
  for (const char* key : {"tools", "documents", "chat_template_kwargs"}) {
    if (masked.contains(key)) has_changed |= mask_tokens(encoder, masked[key]);
  }
  if (!has_changed) return {};

  const std::string masked_text = render(masked);
  const std::vector<TokenId> found = guarded_in(encoder, text);
  std::map<TokenId, int64_t> surplus;
  for (const TokenId id : found) ++surplus[id];
  for (const TokenId id : guarded_in(encoder, masked_text)) --surplus[id];
  const auto forged = std::ranges::find_if(found, [&](TokenId id) { return surplus[id] > 0; });
  if (forged == found.end()) return {};

  const std::string token = tokenizer_.spelling(*forged);
  const std::string problem =
      fmt::format("has the special token {} in {}", quote(token), part_with(dialogue, token));
  if (refuses_) throw SpecialTokenFound(problem + "; " + both_cures(), 0);
  std::string where = find_stand_ins(text, masked_text);
  if (where.empty()) {
    throw SpecialTokenFound(
        fmt::format("{}, which cannot be kept as text because the chat template acts on it; remove it, or {}",
                    problem, cure("tokens")),
        0);
  }
  return {in_dialogues_, std::move(where)};
}

std::string SpecialTokens::cure(std::string_view value) const {
  return is_recipes_ ? fmt::format(R"(set data.special_tokens = "{}")", value)
                     : fmt::format("pass --special-tokens {}", value);
}

std::string SpecialTokens::both_cures() const {
  return fmt::format("{} to encode such strings as ordinary text, or {} if they mean the tokens",
                     cure("text"), cure("tokens"));
}

std::vector<TokenId> SpecialTokens::guarded_in(Encoder& encoder, std::string_view text) const {
  std::vector<TokenId> ids = encoder.find_added_tokens(text);
  std::erase_if(ids, [&](TokenId id) { return !std::ranges::binary_search(in_dialogues_, id); });
  return ids;
}

// Leaves a text of the same length, even once escaped, that neither has a token nor can be part of one.
bool SpecialTokens::mask_tokens(Encoder& encoder, std::string& text, bool is_authors) const {
  std::string masked = text;
  for (char& c : masked) {
    if (const size_t bracket = kBrackets.find(c); bracket != kNone) c = kStandIns[bracket];
  }
  // A token need not have brackets, and the normalizer may make some.
  if (!guarded_in(encoder, masked).empty()) {
    std::ranges::replace_if(
        masked, [](unsigned char c) { return c > ' ' && c != '"' && c != '\'' && c != '\\' && c != 0x7F; },
        kBlank);
  }
  for (const std::string& marker :
       std::span(authors_markers_).first(is_authors ? authors_markers_.size() : 0)) {
    for (size_t at = 0; (at = text.find(marker, at)) != kNone; at += marker.size())
      masked.replace(at, marker.size(), marker);
  }
  text.swap(masked);
  return text != masked;
}

bool SpecialTokens::mask_tokens(Encoder& encoder, Json& value, bool is_authors) const {
  if (value.is_string()) return mask_tokens(encoder, value.get_ref<std::string&>(), is_authors);
  if (!value.is_structured()) return false;
  bool has_changed = false;
  for (Json& item : value) has_changed |= mask_tokens(encoder, item);
  if (value.is_array()) return has_changed;
  Json::object_t members;
  for (auto& [key, item] : value.get_ref<Json::object_t&>()) {
    std::string name = key;
    has_changed |= mask_tokens(encoder, name, /*is_authors=*/false);
    members.emplace_back(std::move(name), std::move(item));
  }
  value = std::move(members);
  return has_changed;
}

}  // namespace keel
