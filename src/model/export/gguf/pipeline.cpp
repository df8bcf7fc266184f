#include "model/export/gguf/pipeline.h"

#include <array>
#include <optional>
#include <vector>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/splitter.h"

namespace keel::gguf {
namespace {

constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kO200kPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kSpace = "▁";

struct BuiltIn {
  std::string_view name;
  bool cuts_digits;  // each alone, before the pattern
  std::string_view pattern;
  bool ignores_merges;
};

constexpr std::array<BuiltIn, 8> kBuiltIn = {{{"gpt-2", false, bpe::kGpt2Pattern, false},
                                              {"smollm", true, bpe::kGpt2Pattern, false},
                                              {"qwen2", false, bpe::kQwenPattern, false},
                                              {"qwen35", false, bpe::kQwen35Pattern, false},
                                              {"llama-bpe", false, bpe::kLlama3Pattern, true},
                                              {"dbrx", false, bpe::kLlama3Pattern, false},
                                              {"gpt-4o", false, kO200kPattern, false},
                                              {"tekken", false, kTekkenPattern, true}}};

Json field(const Json& object, const char* key) { return object.contains(key) ? object[key] : Json(); }

bool is(const Json& step, const char* type) { return field(step, "type") == type; }

// With each Sequence, whose list is under `key`, opened.
std::vector<Json> steps_of(const Json& component, const char* key) {
  if (component.is_null()) return {};
  if (!is(component, "Sequence")) return std::vector<Json>(1, component);
  std::vector<Json> steps;
  for (const Json& item : component.at(key)) {
    for (Json& step : steps_of(item, key)) steps.push_back(std::move(step));
  }
  return steps;
}

[[noreturn]] void refuse_step(const Path& file, std::string_view component, const Json& step) {
  refuse(
      "{}: llama.cpp has no {} like {:.400}, so it would tokenize differently; export with --format hf, or "
      "use a tokenizer like those of GPT-2, SmolLM2, Qwen, Llama, Gemma, Phi or Mistral",
      file, component, json_line(step));
}

// The pattern of a step that makes a word of each match. The built-in patterns leave nothing between matches.
std::optional<std::string> pattern_of(const Json& step) {
  if (is(step, "ByteLevel")) return std::string(bpe::kGpt2Pattern);
  const Json pattern = field(field(step, "pattern"), "Regex");
  const Json behavior = field(step, "behavior");
  const bool keeps_matches = behavior.is_null() || behavior == "Isolated" ||
                             (behavior == "Removed" && field(step, "invert") == true);
  if (!is(step, "Split") || !pattern.is_string() || !keeps_matches) return {};
  return pattern.get<std::string>();
}

Pipeline byte_level(const Json& components, std::vector<Json> steps, bool has_merges, const Path& file) {
  for (const Json& step : steps_of(field(components, "normalizer"), "normalizers")) {
    if (!is(step, "NFC")) refuse_step(file, "normalizer", step);
    note("llama.cpp does not normalize text, as this tokenizer does; give it text in NFC, as most text is");
  }
  if (field(steps.back(), "add_prefix_space") != false) refuse_step(file, "pre_tokenizer", steps.back());
  if (field(steps.back(), "use_regex") == false) steps.pop_back();
  const bool ignores_merges = field(components.at("model"), "ignore_merges") == true;
  // Where nothing merges, any cuts give the same.
  if (steps.empty() && !has_merges && !ignores_merges) return {.name = "gpt-2"};

  const bool cuts_digits =
      steps.size() == 2 && is(steps.front(), "Digits") && field(steps.front(), "individual_digits") == true;
  const std::optional<std::string> pattern =
      steps.size() == 1 || cuts_digits ? pattern_of(steps.back()) : std::nullopt;
  bool is_known_pattern = false;
  for (const BuiltIn& known : kBuiltIn) {
    if (known.cuts_digits != cuts_digits || known.pattern != pattern) continue;
    is_known_pattern = true;
    if (known.ignores_merges != ignores_merges) continue;
    if (known.pattern == kTekkenPattern || known.pattern == kO200kPattern) {
      warn(
          "{}: llama.cpp knows only ASCII's capitals and takes no combining mark for a letter, so it cuts "
          "some "
          "words differently",
          file);
    }
    return {.name = std::string(known.name)};
  }
  refuse_step(file,
              is_known_pattern ? fmt::format("pre_tokenizer with ignore_merges = {}", ignores_merges)
                               : "pre_tokenizer",
              components.at("pre_tokenizer"));
}

Pipeline sentencepiece(const Json& components, const std::vector<Json>& steps, const Path& file) {
  const Json& model = components.at("model");
  if (field(model, "byte_fallback") != true || field(model, "ignore_merges") == true) {
    refuse(
        "{}: llama.cpp needs a ByteLevel pre_tokenizer, or else byte_fallback without ignore_merges; export "
        "with --format hf",
        file);
  }
  Pipeline pipeline{.is_byte_level = false};
  bool replaces_spaces = false;
  for (const Json& step : steps_of(field(components, "normalizer"), "normalizers")) {
    if (is(step, "Prepend") && field(step, "prepend") == kSpace && !pipeline.adds_space) {
      pipeline.adds_space = true;
    } else if (is(step, "Replace") && field(field(step, "pattern"), "String") == " " &&
               field(step, "content") == kSpace) {
      replaces_spaces = true;
    } else {
      refuse_step(file, "normalizer", step);
    }
  }
  for (const Json& step : steps) {
    // Gemma's, which finds nothing, since no space is left.
    if (replaces_spaces && is(step, "Split") && field(field(step, "pattern"), "String") == " " &&
        field(step, "invert") != true) {
      pipeline.is_gemmas = steps.size() == 1 && !pipeline.adds_space;
      continue;
    }
    if (!is(step, "Metaspace") || field(step, "replacement") != kSpace || steps.size() > 1)
      refuse_step(file, "pre_tokenizer", step);
    replaces_spaces = true;
    pipeline.cuts_at_spaces = field(step, "split") != false;
    const Json scheme = field(step, "prepend_scheme");
    if (scheme == "never" || std::exchange(pipeline.adds_space, true)) continue;
    warn("{}: llama.cpp puts a space before text that {}starts with one, where this tokenizer does not", file,
         scheme == "first" ? "follows a special token or " : "");
  }
  if (!replaces_spaces) refuse_step(file, "normalizer", field(components, "normalizer"));
  return pipeline;
}

}  // namespace

Pipeline recognise_pipeline(const Json& components, bool has_merges, const Path& file) {
  const std::vector<Json> steps = steps_of(field(components, "pre_tokenizer"), "pretokenizers");
  if (!steps.empty() && is(steps.back(), "ByteLevel")) return byte_level(components, steps, has_merges, file);
  return sentencepiece(components, steps, file);
}

}  // namespace keel::gguf
