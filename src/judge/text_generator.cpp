#include "judge/text_generator.h"

#include <algorithm>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/signals.h"
#include "run/adapter.h"
#include "supervise/launch/model_checks.h"
#include "text/dialogue/dialogue_encoder.h"

namespace keel {
namespace {

constexpr int64_t kContinuationTokens = 100;

Json message(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

// Reading the weights would be slow, so their files stand for them. The place counts too: copies out of an
// archive or an image may all have one size and one time.
void add_stamps(const ModelSource& source, std::set<std::string>& stamps) {
  if (source.base) add_stamps(*source.base, stamps);
  for (const std::optional<Path>& folder :
       {std::optional(source.folder), source.checkpoint, source.peft_folder}) {
    if (!folder) continue;
    for (const fs::directory_entry& file : fs::directory_iterator(fs::canonical(*folder))) {
      const Path name = file.path().filename();
      if (name.extension() != ".safetensors" && name != "config.json" && name != kAdapterConfig) continue;
      stamps.insert(fmt::format("{} {} {}", file.path(), file.file_size(),
                                file.last_write_time().time_since_epoch().count()));
    }
  }
}

}  // namespace

TextGenerator::TextGenerator(CheckedModel model, GenerationConfig config, PromptMode mode)
    : model_(std::move(model)),
      config_(std::move(config)),
      chat_(mode == PromptMode::kContinue ? std::nullopt
                                          : ChatFormat::load(model_.source.folder, model_.tokenizer)),
      // A text to continue is the model's whole input, so whoever wrote it means its tokens.
      special_(
          model_.tokenizer, chat_,
          {.special_tokens = chat_ || !config_.special_tokens.empty() ? config_.special_tokens : "tokens"}),
      encoder_(model_.tokenizer) {
  if (mode == PromptMode::kAnswer && !chat_) {
    refuse(
        "{}: has no chat template, so it can only continue a text; leave --chat out, or tune it on dialogues",
        model_.name);
  }
  check_typed("--system", config_.system.value_or(""));
  stops_ = chat_ ? chat_->stop_ids() : find_stop_ids(model_.source.folder, model_.tokenizer);
  if (!config_.max_tokens) config_.max_tokens = chat_ ? kAnswerTokens : kContinuationTokens;
}

std::vector<TokenId> TextGenerator::encode(const Prompt& prompt, bool is_checked) try {
  std::vector<TokenId> ids;
  if (chat_) {
    Json dialogue = prompt.dialogue;
    if (dialogue.is_null()) dialogue["messages"].push_back(message("user", prompt.text));
    Json& messages = dialogue.at("messages");
    const std::optional<std::string> system = prompt.system.empty() ? config_.system : prompt.system;
    if (system && messages[0].value("role", "") != "system")
      messages.insert(messages.begin(), message("system", *system));
    ids = is_checked && config_.special_tokens.empty()
              ? prompt_ids(*chat_, SpecialTokens(model_.tokenizer, chat_, {.special_tokens = "text"}),
                           encoder_, dialogue)
              : prompt_ids(*chat_, special_, encoder_, dialogue);
  } else {
    special_.encode(encoder_, prompt.text, ids);
  }
  if (ids.empty()) refuse("has no tokens, and this tokenizer adds none; give some text to continue");
  return ids;
} catch (const InputError& error) {
  refuse("{}: {}", prompt.record.place, error.what());
}

Json TextGenerator::generate(WorkerClient& worker, const std::vector<TokenId>& prompt, uint64_t seed,
                             const Show& show) const {
  const int64_t most = *config_.max_tokens;
  const int64_t room = model_.spec.learned_positions ? model_.spec.context + 1 - std::ssize(prompt) : most;
  worker.ask(StartGenerating{prompt, config_.sampling, seed, model_.tokenizer.size()});
  // An answer is a text of its own, so the space that SentencePiece puts before a first word is not part of
  // it.
  StreamDecoder decoder(model_.tokenizer, chat_ ? std::span<const TokenId>() : prompt);
  std::vector<TokenId> ids;
  std::string text;
  const auto add = [&](const std::string& piece) {
    text += piece;
    if (show) show(piece);
  };
  std::string ending = most > room ? "context" : "max_tokens";
  while (std::ssize(ids) < std::min(most, room) && ending != "eos") {
    if (stop_requested()) throw Stopped("stopped");
    ids.push_back(worker.ask(GenerateToken()).front());
    if (std::ranges::count(stops_, ids.back()) > 0) ending = "eos";
    // The template writes the end of a turn itself, even one that is no special token.
    if (ending != "eos" || !chat_) add(decoder.add(ids.back()));
  }
  add(decoder.finish());
  return {{"text", text}, {"ids", ids}, {"ended_by", ending}};
}

std::string TextGenerator::fingerprint() const {
  const Sampling& sampling = config_.sampling;
  std::set<std::string> stamps;
  add_stamps(model_.source, stamps);
  if (config_.special_tokens == "text") stamps.insert("special tokens as text");
  return content_hash(json_line({stamps, model_.tokenizer.hash(), stops_,
                                 chat_ ? Json{chat_->hash(), config_.system.value_or("")} : Json(),
                                 *config_.max_tokens, sampling.temperature, sampling.top_k, sampling.top_p}));
}

Json Conversation::reply(WorkerClient& worker, const std::string& turn, const TextGenerator::Show& show) {
  const ModelSpec& spec = generator_.model().spec;
  const int64_t longest = spec.context - std::min(*generator_.config().max_tokens, spec.context / 2);
  const Record record{Json(), "the conversation"};
  generator_.encode({record, turn, Json()});
  const auto encode = [&] {
    return generator_.encode({record, turn, Json{{"messages", messages_}}}, /*is_checked=*/true);
  };
  messages_.push_back(message("user", turn));
  const size_t turns = messages_.size();
  std::vector<TokenId> prompt = encode();
  while (std::ssize(prompt) > longest && messages_.size() > 1) {
    messages_.erase(messages_.begin(), messages_.begin() + 2);
    prompt = encode();
  }
  if (messages_.size() < turns) {
    warn("the oldest {} turns are forgotten, to leave room in the model's context of {}",
         turns - messages_.size(), spec.context);
  }
  check_length(spec, std::ssize(prompt), "the number of tokens in this turn");
  Json written = generator_.generate(worker, prompt, generator_.config().seed, show);
  messages_.push_back(message("assistant", written.at("text")));
  return written;
}

}  // namespace keel
