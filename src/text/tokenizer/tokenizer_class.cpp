#include "text/tokenizer/tokenizer_class.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/note_once.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/tokenizer_config.h"

namespace keel {
namespace {

// The starts of the model types for which transformers heeds tokenizer_class.
constexpr std::array kTypesWithClass = {"gemma3", "gemma4", "gpt_neox", "qwen2_5_vl", "qwen3_vl", "qwen3_5"};

// The settings that a class builds, as far as they tell one pipeline from another. Null for other classes.
Json pipeline_of_class(std::string_view name) {
  if (name.starts_with("GemmaTokenizer")) {
    return Json::parse(R"({"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}}})");
  }
  if (name.starts_with("GPTNeoXTokenizer"))
    return Json::parse(R"({"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "ByteLevel"}})");
  if (!name.starts_with("Qwen2Tokenizer") && !name.starts_with("Qwen3_5Tokenizer")) return {};
  Json qwen = Json::parse(R"({"normalizer": {"type": "NFC"},
      "pre_tokenizer": {"pretokenizers": [{"type": "Split"}, {"type": "ByteLevel", "use_regex": false}]}})");
  qwen["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] =
      name.starts_with("Qwen2") ? bpe::kQwenPattern : bpe::kQwen35Pattern;
  return qwen;
}

std::string string_setting(const Json& settings, const char* key) {
  return settings.value(key, Json()).is_string() ? settings.at(key) : "";
}

}  // namespace

bool is_forced_to_qwen3_5(const std::string& model_type) {
  return model_type == "qwen3_5" || model_type.starts_with("qwen3_5_moe");
}

void check_tokenizer_class(const Path& folder, const Json& components) {
  const std::string type = string_setting(read_optional_object(folder / "config.json"), "model_type");
  if (std::ranges::none_of(kTypesWithClass, [&](const char* start) { return type.starts_with(start); }))
    return;
  const Json config = read_optional_object(folder / "tokenizer_config.json");
  const bool is_forced = is_forced_to_qwen3_5(type) && !config.contains("auto_map");
  const std::string name = is_forced ? "Qwen3_5Tokenizer" : string_setting(config, "tokenizer_class");
  const Json pipeline = pipeline_of_class(name);
  for (const auto& [part, built] : pipeline.items()) {
    const Json given = components.value(part, Json()).flatten();
    const Json wanted = built.flatten();
    const auto agrees = [&](const auto& one) { return given.value(one.key(), Json()) == one.value(); };
    if (std::ranges::all_of(wanted.items(), agrees)) continue;
    // With no folder, since a run reads the same file again in a copy.
    note_once(
        fmt::format("warning: the model's tokenizer.json has another {} than {}, which transformers uses in "
                    "its place, so "
                    "their ids can differ; Keel follows the file. If the model was trained with the class, "
                    "write the file "
                    "anew with AutoTokenizer's save_pretrained",
                    part, name));
  }
}

}  // namespace keel
