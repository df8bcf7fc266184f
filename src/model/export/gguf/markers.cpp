// The special ids and the chat templates, which a model's folder spreads over several files.
#include <algorithm>
#include <array>
#include <cctype>

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "model/export/gguf/vocabulary.h"
#include "text/dialogue/chat_format.h"
#include "text/dialogue/template_files.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/tokenizer_config.h"

namespace keel::gguf {
namespace {

// llama.cpp stops at these by their spelling alone.
constexpr std::array<std::string_view, 7> kKnownStops = {
    "<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|eom_id|>", "<|end_of_text|>"};

// The id of "bos", "eos" or "pad". The tokenizer's files come first, as templates write what those name.
std::optional<TokenId> id_of(const std::string& role, const Path& folder, const Tokenizer& tokenizer) {
  const Json token = read_special_tokens(folder, tokenizer).value(role + "_token", Json());
  if (token.is_string()) {
    if (const std::optional<TokenId> id = tokenizer.find(token.get<std::string>())) return id;
    warn("{}: its {}_token, {}, is not in tokenizer.json, and is left out", folder, role, json_line(token));
  }
  const Json id = read_setting(folder / "config.json", role + "_token_id");
  if (id.is_number_unsigned() && id < tokenizer.size()) return id.get<TokenId>();
  return {};
}

// Those at which Keel stops, with EOS first.
std::vector<TokenId> stop_ids(const Path& folder, const Tokenizer& tokenizer) {
  std::vector<TokenId> stops = find_stop_ids(folder, tokenizer);
  try {
    if (const std::optional<ChatFormat> chat = ChatFormat::load(folder, tokenizer)) stops = chat->stop_ids();
  } catch (const InputError& error) {
    warn("{}. The template is exported as it is, but Keel cannot tell which token ends a turn", error.what());
  }
  if (const std::optional<TokenId> eos = id_of("eos", folder, tokenizer)) {
    std::erase(stops, *eos);
    stops.insert(stops.begin(), *eos);
  }
  return stops;
}

void add_templates(const NamedTemplates& templates, Metadata& out) {
  std::vector<std::string> names;
  for (const auto& [given, one] : templates) {
    if (given == kDefaultTemplate) {
      out.add_text("tokenizer.chat_template", one.source);
      continue;
    }
    std::string name = given;
    std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    // llama.cpp refuses a file that repeats a key.
    while (std::ranges::count(names, name) > 0) name += '_';
    out.add_text("tokenizer.chat_template." + name, one.source);
    names.push_back(name);
  }
  if (!names.empty()) out.add_texts("tokenizer.chat_templates", names);
}

// After EOS, the file has room for two more ids that stop: those of the end of a turn and of a message.
void add_stops(const std::vector<TokenId>& stops, const Tokenizer& tokenizer,
               const std::string& chat_template, Metadata& out) {
  const TokenId eos = stops.front();
  out.add_count("tokenizer.ggml.eos_token_id", eos);
  const auto written = std::ranges::find_if(
      stops, [&](TokenId id) { return chat_template.find(tokenizer.spelling(id)) != std::string::npos; });
  std::vector<TokenId> further;
  if (written != stops.end()) further.push_back(*written);
  for (const TokenId id : stops) {
    if (id != eos && std::ranges::count(further, id) == 0 &&
        std::ranges::count(kKnownStops, tokenizer.spelling(id)) == 0)
      further.push_back(id);
  }
  if (further.size() > 2) std::erase(further, eos);
  // Left unsaid, llama.cpp would guess one from the spellings.
  if (further.empty()) further.push_back(eos);
  out.add_count("tokenizer.ggml.eot_token_id", further[0]);
  if (further.size() > 1) out.add_count("tokenizer.ggml.eom_token_id", further[1]);
  for (size_t i = 2; i < further.size(); ++i) {
    warn("GGUF has room for three ids that stop generation, so llama.cpp will not stop at {}",
         quote(tokenizer.spelling(further[i])));
  }
}

}  // namespace

void add_markers(const Path& folder, const Tokenizer& tokenizer, Metadata& out) {
  NamedTemplates templates = read_templates(folder);
  const std::vector<TokenId> stops = stop_ids(folder, tokenizer);
  if (stops.empty()) {
    refuse("{}: names no token that ends a text, which llama.cpp needs; set eos_token_id there",
           folder / "config.json");
  }

  // What Keel trains with is what the post-processor adds, whatever add_bos_token says.
  const std::vector<TokenId>& before = tokenizer.tables().ids_before;
  const std::vector<TokenId>& after = tokenizer.tables().ids_after;
  if (before.size() > 1 || after.size() > 1 || (!after.empty() && after.front() != stops.front())) {
    refuse(
        "{}: llama.cpp can add one token before a text and EOS after it, and this post_processor adds "
        "others; export with --format hf",
        folder / "tokenizer.json");
  }
  // With no BOS, llama.cpp would take a fixed id of ordinary text.
  out.add_count("tokenizer.ggml.bos_token_id",
                before.empty() ? id_of("bos", folder, tokenizer).value_or(stops.front()) : before.front());
  out.add_flag("tokenizer.ggml.add_bos_token", !before.empty());
  out.add_flag("tokenizer.ggml.add_eos_token", !after.empty());
  if (const std::optional<TokenId> padding = id_of("pad", folder, tokenizer))
    out.add_count("tokenizer.ggml.padding_token_id", *padding);

  add_stops(stops, tokenizer, templates.empty() ? "" : templates.at(kDefaultTemplate).source, out);
  // llama.cpp always gives a template a BOS, also one that had none in training.
  if (!read_special_tokens(folder, tokenizer).contains("bos_token")) {
    for (auto& [name, one] : templates) {
      if (one.source.find("bos_token") != std::string::npos) one.source.insert(0, "{% set bos_token = '' %}");
    }
  }
  add_templates(templates, out);
}

}  // namespace keel::gguf
