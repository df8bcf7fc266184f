#include "model/weights/tokenizer_files.h"

#include <algorithm>

#include <map>
#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "model/hub/needed_files.h"
#include "text/dialogue/template_files.h"
#include "text/tokenizer/eos_ids.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/tokenizer_class.h"
#include "text/tokenizer/tokenizer_config.h"

namespace keel {
namespace {

constexpr std::string_view kClassSource =
    R"("""Loads tokenizer.json as it stands. Only trust_remote_code runs this, and the ids are the same without."""

from transformers import PreTrainedTokenizerFast


class PlainTokenizer(PreTrainedTokenizerFast):
    pass
)";

Json member(const Json& object, const char* key) { return object.contains(key) ? object[key] : Json(); }

// Python's JSON reader takes only UTF-8 with no byte-order mark.
void save_as_plain_utf8(const Path& file) {
  const std::string bytes = read_file(file);
  if (const std::string text = decode_text(bytes, file.native()); text != bytes)
    write_file_atomic(file, text);
}

// Naming any other token would add it, and cut it out of every text that spells it.
bool is_added(const Tokenizer& tokenizer, const Json& token) {
  return token.is_string() &&
         std::ranges::count(tokenizer.added_tokens(), token.get<std::string>(), &AddedToken::content) > 0;
}

// With this table, transformers reads no other list of added tokens.
void write_added_tokens_table(const Path& folder, const Tokenizer& tokenizer, Json& settings) {
  Json special = Json::array();
  const auto take_list = [&](const Json& file) {
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      if (!member(file, key).is_array()) continue;
      for (const Json& item : file[key]) {
        const Json token = item.is_object() ? member(item, "content") : item;
        if (is_added(tokenizer, token) && std::ranges::count(special, token) == 0) special.push_back(token);
      }
    }
  };
  take_list(settings);
  if (!settings.contains("added_tokens_decoder"))
    take_list(read_optional_object(folder / "special_tokens_map.json"));
  // transformers 5 saves that list under this name, which transformers 4 cannot load.
  if (member(settings, "extra_special_tokens").is_array()) settings.erase("extra_special_tokens");
  if (!special.empty() || settings.contains("additional_special_tokens"))
    settings["additional_special_tokens"] = special;

  Json& table = settings["added_tokens_decoder"] = Json::object();
  // With the keys in alphabetical order, as transformers saves them.
  for (const AddedToken& token : tokenizer.added_tokens())
    table[std::to_string(token.id)] = token_entry(token).get<std::map<std::string, Json>>();
}

// Also those that the model's own class would have supplied.
void write_special_tokens(const Path& folder, const Tokenizer& tokenizer, const Json& components,
                          const Json& config, Json& settings) {
  Json named = read_special_tokens(folder, tokenizer);
  // A template would write more than it did in training.
  if (!settings.contains("chat_template") && read_templates(folder).empty()) {
    const Json bos = member(config, "bos_token_id");
    if (bos.is_number_unsigned() && bos < tokenizer.size() && !settings.contains("bos_token"))
      named.emplace("bos_token", tokenizer.spelling(bos));
    if (!settings.contains("unk_token"))
      named.emplace("unk_token", member(components.at("model"), "unk_token"));
  }
  for (const char* key : {"eos_token", "pad_token", "unk_token"}) named.emplace(key, nullptr);
  for (const auto& [key, token] : named.items()) settings[key] = is_added(tokenizer, token) ? token : Json();
}

// Whether the class that transformers 5 has for a Qwen with this pattern builds this very pipeline.
bool is_stock_qwen(const Json& components, const Tokenizer& tokenizer, std::string_view pattern) {
  const Json steps = member(member(components, "pre_tokenizer"), "pretokenizers");
  const auto has_option = [](const AddedToken& token) {
    return token.normalized || token.single_word || token.strip_left || token.strip_right;
  };
  return member(member(components, "normalizer"), "type") == "NFC" && steps.size() == 2 &&
         member(member(steps[0], "pattern"), "Regex") == std::string(pattern) &&
         member(steps[0], "behavior") == "Isolated" && member(steps[1], "type") == "ByteLevel" &&
         member(steps[1], "use_regex") == false && member(steps[1], "add_prefix_space") == false &&
         member(components.at("model"), "ignore_merges") != true &&
         std::ranges::none_of(tokenizer.added_tokens(), has_option);
}

void choose_plain_class(const Json& components, Json& settings) {
  const Json old = member(settings, "tokenizer_class");
  if (old == "LlamaTokenizer" || old == "LlamaTokenizerFast") settings.emplace("padding_side", "left");
  settings["tokenizer_class"] = "PreTrainedTokenizerFast";
  // In transformers 4 this class also returns token_type_ids, which generate() refuses.
  settings["model_input_names"] = Json::array({"input_ids", "attention_mask"});
  for (const char* key :
       {"auto_map", "fast_tokenizer_files", "from_slow", "split_special_tokens", "tokenizer_file"})
    settings.erase(key);
  if (settings.contains("fix_mistral_regex")) settings["fix_mistral_regex"] = false;
  // transformers 4 writes this setting into the pre-tokenizer.
  const bool adds_space = member(member(components, "pre_tokenizer"), "add_prefix_space") == true;
  if (adds_space || settings.contains("add_prefix_space")) settings["add_prefix_space"] = adds_space;
}

void add_own_class(const Path& folder, Json& settings) {
  constexpr const char* kClass = "tokenization_plain.PlainTokenizer";
  settings["auto_map"]["AutoTokenizer"] = Json::array({kClass, kClass});
  write_file_atomic(folder / "tokenization_plain.py", kClassSource);
}

// Where a tool heeds these flags, it makes the post-processor anew from them.
void state_framing(const Tokenizer& tokenizer, Json& settings) {
  const auto is_only = [&](const std::vector<TokenId>& ids, const char* key) {
    return ids.empty() || (ids.size() == 1 && member(settings, key) == tokenizer.spelling(ids.front()));
  };
  const bpe::Tables& tables = tokenizer.tables();
  if (is_only(tables.ids_before, "bos_token") && is_only(tables.ids_after, "eos_token")) {
    settings["add_bos_token"] = !tables.ids_before.empty();
    settings["add_eos_token"] = !tables.ids_after.empty();
  } else {
    settings.erase("add_bos_token");
    settings.erase("add_eos_token");
  }
}

void correct_bos_id(const Tokenizer& tokenizer, Json& config) {
  const std::optional<TokenId> bos = added_bos_id(tokenizer);
  if (bos && config.contains("bos_token_id")) config["bos_token_id"] = *bos;
}

void pin_generation(const Path& folder, const Tokenizer& tokenizer, Json& config) {
  write_eos_ids(folder, tokenizer, config);
  correct_bos_id(tokenizer, config);
  const Path file = folder / "generation_config.json";
  const Json before = read_optional_object(file);
  Json generation = before;
  correct_bos_id(tokenizer, generation);
  if (generation != before) write_json_atomic(file, generation);
}

}  // namespace

void pin_tokenizer(const Path& folder, Json& config) {
  if (!fs::exists(folder / kHubTokenizer)) return;
  try {
    const Tokenizer tokenizer = Tokenizer::load(folder);
    const Json components = parse_json(tokenizer.tables().components, kHubTokenizer);
    Json settings = read_optional_object(folder / "tokenizer_config.json");
    write_special_tokens(folder, tokenizer, components, config, settings);
    write_added_tokens_table(folder, tokenizer, settings);
    choose_plain_class(components, settings);
    // transformers 5 gives these families their own class, whatever the settings say, unless they have an
    // auto_map.
    const Json family = member(config, "model_type");
    if ((family == "qwen2" && !is_stock_qwen(components, tokenizer, bpe::kQwenPattern)) ||
        (family.is_string() && is_forced_to_qwen3_5(family) &&
         !is_stock_qwen(components, tokenizer, bpe::kQwen35Pattern)))
      add_own_class(folder, settings);
    state_framing(tokenizer, settings);
    write_json_atomic(folder / "tokenizer_config.json", settings);
    pin_generation(folder, tokenizer, config);
    for (const std::string& name : companion_files(folder)) {
      if (name.ends_with(".json")) save_as_plain_utf8(folder / name);
    }
  } catch (const InputError& error) {
    // What Keel cannot read took no part in training, and is no reason to withhold the weights.
    warn("{}. That file is exported as it is", error.what());
  }
}

}  // namespace keel
