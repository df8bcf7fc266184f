#include "text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/tables.h"

namespace keel {
namespace {

// In the order in which new ones are numbered.
constexpr std::array kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                               "pad_token", "cls_token", "mask_token"};
constexpr const char* kNewerList = "extra_special_tokens";
constexpr const char* kOlderList = "additional_special_tokens";

bool is_token(const Json& value) { return value.is_string() || value.contains("content"); }

// A string, or an object with "content" and flags.
AddedToken read_token(const Json& value, bool is_special, const Path& file) {
  const Json entry = value.is_object() ? value : Json{{"content", value}, {"special", true}};
  const auto require = [&](bool holds) {
    if (holds) return;
    refuse(
        R"({}: {:.80} is not a token; write a string of at most {} bytes, or an object with that as "content" and )"
        "flags that are true or false",
        file, json_line(value), bpe::kMaxAddedTokenBytes);
  };
  const auto flag = [&](const char* key, bool otherwise) {
    const Json set = entry.value(key, Json());
    require(set.is_null() || set.is_boolean());
    return set.is_null() ? otherwise : set.get<bool>();
  };
  const Json content = entry.value("content", Json());
  require(content.is_string() && content.get_ref<const std::string&>().size() <= bpe::kMaxAddedTokenBytes);
  const bool special = is_special || flag("special", false);
  return {.content = content,
          .id = bpe::kNoToken,
          .single_word = flag("single_word", false),
          .strip_left = flag("lstrip", false),
          .strip_right = flag("rstrip", false),
          .normalized = flag("normalized", !special),
          .special = special};
}

TokenId read_id(const std::string& text, const Path& file) {
  TokenId id = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, id);
  if (error != std::errc() || stop != end || id < 0)
    refuse("{}: {:.80} is given as a token's id; write a whole number", file, text);
  return id;
}

// tokenizer_config.json, with special_tokens_map.json over it if it is too old to have added_tokens_decoder.
class Config {
 public:
  explicit Config(const Path& folder)
      : file_(folder / "tokenizer_config.json"),
        map_file_(folder / "special_tokens_map.json"),
        config_(read_optional_object(file_)),
        map_(has_table() ? Json::object() : read_optional_object(map_file_)) {}

  bool has_table() const { return config_.contains("added_tokens_decoder"); }

  std::optional<AddedToken> named(const std::string& key) const {
    const bool is_mapped = map_.contains(key);
    const Json value = (is_mapped ? map_ : config_).value(key, Json());
    if (value.is_null()) return std::nullopt;
    return read_token(value, /*is_special=*/true, is_mapped ? map_file_ : file_);
  }

  // Those with a role, then those with a name of the model's own, such as image_token.
  std::vector<AddedToken> all_named() const {
    std::vector<std::string> keys(kRoles.begin(), kRoles.end());
    const auto add_keys = [&](const Json& from, bool (*is_wanted)(const Json&)) {
      for (const auto& [key, value] : from.items()) {
        if (key.ends_with("_token") && is_wanted(value) && std::ranges::count(keys, key) == 0)
          keys.push_back(key);
      }
    };
    add_keys(config_, [](const Json& value) { return value.contains("content"); });
    add_keys(map_, is_token);
    add_keys(config_, is_token);
    std::vector<AddedToken> tokens;
    for (const std::string& key : keys) {
      if (std::optional<AddedToken> token = named(key)) tokens.push_back(*std::move(token));
    }
    for (const auto& [from, file] : {std::tie(config_, file_), std::tie(map_, map_file_)}) {
      const Json extra = from.value(kNewerList, Json());
      if (!extra.is_object()) continue;
      for (const Json& value : extra) tokens.push_back(read_token(value, /*is_special=*/true, file));
    }
    return tokens;
  }

  // additional_special_tokens is the older name, and counts only where the newer gives no list.
  std::vector<AddedToken> extra() const {
    const Json newer = config_.value(kNewerList, Json());
    std::vector<AddedToken> tokens;
    if (!takes_mapped_list())
      add_list(config_, newer.is_array() && !newer.empty() ? kNewerList : kOlderList, tokens);
    add_list(map_, kNewerList, tokens);
    return tokens;
  }

  std::vector<AddedToken> mapped_extra() const {
    std::vector<AddedToken> tokens;
    if (takes_mapped_list()) add_list(map_, kOlderList, tokens);
    return tokens;
  }

  // The tokens that come with ids, by those. `listed` are tokenizer.json's.
  std::map<TokenId, AddedToken> numbered(const std::vector<AddedToken>& listed) const {
    std::set<std::string> special;
    for (const AddedToken& token : all_named()) special.insert(token.content);
    std::map<TokenId, AddedToken> by_id;
    if (has_table()) {
      const Json& table = config_.at("added_tokens_decoder");
      if (!table.is_object())
        refuse("{}: added_tokens_decoder must be an object from ids to tokens; repair the file", file_);
      for (const auto& [id, value] : table.items()) {
        const bool is_named = special.contains(read_token(value, /*is_special=*/false, file_).content);
        by_id[read_id(id, file_)] = read_token(value, is_named, file_);
      }
      return by_id;
    }
    const std::set<std::string> raw = unnormalized();
    const std::vector<AddedToken> more = mapped_extra();
    const Path file = file_.parent_path() / "added_tokens.json";
    const Json ids = read_optional_object(file);
    for (const auto& [content, id] : ids.items()) {
      AddedToken token = read_token({{"content", content}}, raw.contains(content), file);
      token.special = token.special || special.contains(content) ||
                      std::ranges::count(more, content, &AddedToken::content) > 0;
      by_id[read_id(json_line(id), file)] = token;
    }
    for (AddedToken token : listed) {
      token.special = token.special || special.contains(token.content);
      by_id[token.id] = token;
    }
    return by_id;
  }

 private:
  // The older list of special_tokens_map.json yields to any other, even an empty one, except to the config's
  // older list where the newer key holds tokens by name.
  bool takes_mapped_list() const {
    const Json newer = config_.value(kNewerList, Json());
    return map_.contains(kOlderList) && !newer.is_array() && !map_.value(kNewerList, Json()).is_array() &&
           (!newer.empty() || !config_.contains(kOlderList));
  }

  // added_tokens.json has no flags. Of its tokens, transformers looks for these before the normalizer runs:
  // those with a role or in extra(), unless tokenizer_config.json gives them as objects.
  std::set<std::string> unnormalized() const {
    std::set<std::string> contents;
    for (const AddedToken& token : extra()) contents.insert(token.content);
    for (const char* key : {kNewerList, kOlderList}) {
      for (const Json& value : config_.value(key, Json())) {
        if (value.contains("content") && value["content"].is_string()) contents.erase(value["content"]);
      }
    }
    for (const char* role : kRoles) {
      const std::optional<AddedToken> token = named(role);
      if (token && (map_.contains(role) || config_.at(role).is_string())) contents.insert(token->content);
    }
    return contents;
  }

  void add_list(const Json& from, const char* key, std::vector<AddedToken>& tokens) const {
    const bool is_mapped = &from == &map_;
    const Json list = from.value(key, Json());
    if (!list.is_array()) return;
    for (const Json& value : list)
      tokens.push_back(read_token(value, /*is_special=*/is_mapped, is_mapped ? map_file_ : file_));
  }

  Path file_;
  Path map_file_;
  Json config_;
  Json map_;
};

}  // namespace

std::vector<AddedToken> read_config_tokens(const Path& folder, const std::vector<AddedToken>& listed) {
  const Config config(folder);
  std::set<std::string> known;
  for (const AddedToken& token : listed) known.insert(token.content);
  std::vector<AddedToken> tokens;
  for (const auto& [id, token] : config.numbered(listed)) {
    known.insert(token.content);
    tokens.emplace_back(token).id = id;
  }
  const std::vector<AddedToken> named = config.all_named();
  std::ranges::copy_if(named, std::back_inserter(tokens),
                       [&](const AddedToken& token) { return !known.contains(token.content); });
  for (const AddedToken& token : named) known.insert(token.content);
  for (const std::vector<AddedToken>& some : {config.extra(), config.mapped_extra()}) {
    for (const AddedToken& token : some) {
      if (known.insert(token.content).second) tokens.push_back(token);
    }
  }
  return tokens;
}

// A model's own class in transformers goes by the config, and everything else by tokenizer.json.
void check_prefix_space(const Path& folder, const Json& components) {
  const Json step = components.value("pre_tokenizer", Json());
  if (!step.contains("type") || step.at("type") != "ByteLevel") return;
  const Json config = read_optional_object(folder / "tokenizer_config.json");
  const Json wanted = config.value("add_prefix_space", Json());
  const Json kind = config.value("tokenizer_class", Json());
  const bool adds = step.value("add_prefix_space", Json()) != false;
  if (!wanted.is_boolean() || wanted == adds || kind == "PreTrainedTokenizerFast" ||
      kind == "TokenizersBackend")
    return;
  refuse(
      "{}: add_prefix_space is {} here and {} in tokenizer.json's pre_tokenizer, so libraries disagree on "
      "the ids; set both to what the model was trained with",
      folder / "tokenizer_config.json", !adds, adds);
}

std::optional<std::string> read_named_token(const Path& folder, const std::string& key) {
  const std::optional<AddedToken> token = Config(folder).named(key);
  return token && !token->content.empty() ? std::optional(token->content) : std::nullopt;
}

Json read_optional_object(const Path& file) {
  return fs::exists(file) ? read_json_object(file) : Json::object();
}

Json read_setting(const Path& file, const std::string& key) {
  const Json settings = read_optional_object(file);
  const Json text = settings.value("text_config", Json());
  const Json value = settings.value(key, Json());
  return value.is_null() && text.is_object() ? text.value(key, Json()) : value;
}

Json token_entry(const AddedToken& token) {
  return {{"content", token.content},    {"single_word", token.single_word}, {"lstrip", token.strip_left},
          {"rstrip", token.strip_right}, {"normalized", token.normalized},   {"special", token.special}};
}

}  // namespace keel
