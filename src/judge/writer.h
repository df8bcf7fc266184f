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

enum class Manner : uint8_t { kContinue, kAnswer, kAnswerIfAble };

class Writer {
 public:
  using Show = std::function<void(const std::string&)>;

  // Refuses to answer with a model that has no template.
  Writer(CheckedModel model, Writing writing, Manner manner);

  const CheckedModel& model() const { return model_; }
  const Writing& writing() const { return writing_; }
  bool answers() const { return chat_.has_value(); }

  // Refuses a prompt that the template refuses, that has no tokens, or that has a special token's string.
  // With `is_checked`, such a string is the model's own, and is text.
  std::vector<TokenId> encode(const Prompt& prompt, bool is_checked = false);
  // Gives `text`, `ids` and `ended_by`, and shows the text as it comes. Throws Stopped on request.
  Json write(WorkerClient& worker, const std::vector<TokenId>& prompt, uint64_t seed,
             const Show& show = {}) const;
  // Stands for the weights, the tokenizer, the template and the settings but the seed.
  std::string fingerprint() const;

 private:
  CheckedModel model_;
  Writing writing_;
  std::optional<ChatFormat> chat_;
  SpecialTokens special_;
  std::vector<TokenId> stops_;
  Encoder encoder_;
};

// The turns so far of a talk with a model.
class Conversation {
 public:
  explicit Conversation(Writer& writer) : writer_(writer) {}

  // As Writer::write. The oldest turns are forgotten, with a warning, once the context has no room for them.
  Json reply(WorkerClient& worker, const std::string& turn, const Writer::Show& show);

 private:
  Writer& writer_;
  Json messages_ = Json::array();
};

}  // namespace keel
