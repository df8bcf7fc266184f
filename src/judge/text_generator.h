// Has a model continue a text, or answer a dialogue through its chat template.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "judge/model_runner.h"
#include "judge/prompts.h"
#include "text/dialogue/special_tokens.h"

namespace keel {

enum class PromptMode : uint8_t { kContinue, kAnswer, kAnswerIfAble };

class TextGenerator {
 public:
  using Show = std::function<void(const std::string&)>;

  // Refuses to answer with a model that has no template.
  TextGenerator(CheckedModel model, GenerationConfig config, PromptMode mode);

  const CheckedModel& model() const { return model_; }
  const GenerationConfig& config() const { return config_; }
  bool answers() const { return chat_.has_value(); }

  // Refuses a prompt that the template refuses, that has no tokens, or that has a special token's string.
  // With `is_checked`, such a string is the model's own, and is text.
  std::vector<TokenId> encode(const Prompt& prompt, bool is_checked = false);
  // Gives `text`, `ids` and `ended_by`, and shows the text as it comes. Throws Stopped on request.
  Json generate(WorkerClient& worker, const std::vector<TokenId>& prompt, uint64_t seed,
                const Show& show = {}) const;
  // Stands for the weights, the tokenizer, the template and the settings but the seed.
  std::string fingerprint() const;

 private:
  CheckedModel model_;
  GenerationConfig config_;
  std::optional<ChatFormat> chat_;
  SpecialTokens special_;
  std::vector<TokenId> stops_;
  Encoder encoder_;
};

// The turns so far of a talk with a model.
class Conversation {
 public:
  explicit Conversation(TextGenerator& generator) : generator_(generator) {}

  // As TextGenerator::generate. The oldest turns are forgotten, with a warning, once the context has no room
  // for them.
  Json reply(WorkerClient& worker, const std::string& turn, const TextGenerator::Show& show);

 private:
  TextGenerator& generator_;
  Json messages_ = Json::array();
};

}  // namespace keel
