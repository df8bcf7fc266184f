#include "data/held_dialogues.h"

#include <algorithm>

#include "data/chunk_pipeline.h"
#include "data/tokenize_groups.h"
#include "text/dialogue/dialogue_encoder.h"

namespace keel {
namespace {

class RecordCopier : public GroupSink {
 public:
  RecordCopier(const FileGroup& group, std::span<const HeldDialogue>& wanted, const Vocabulary& vocabulary,
               int64_t threads)
      : fields_(group.options.fields),
        wanted_(wanted),
        vocabulary_(vocabulary),
        special_(special_tokens_for(group.options, vocabulary)),
        encoders_(threads) {
    for (const HeldDialogue& dialogue : wanted) first_turns_.push_back(dialogue.overlap_hash);
    std::ranges::sort(first_turns_);
  }

  std::function<void()> parse(CorpusChunk& chunk, int64_t worker) override {
    std::optional<Encoder>& slot = encoders_[worker];
    if (!slot) slot.emplace(vocabulary_.tokenizer, Encoder::cache_share(std::ssize(encoders_)));
    DialogueEncoder encoder(vocabulary_.chat.value(), special_, *slot, fields_);
    std::vector<std::pair<uint64_t, std::string>> candidates;
    chunk.parse([&](const Document& document) {
      if (std::ranges::binary_search(first_turns_, first_turn_hash(document.text, fields_)))
        candidates.emplace_back(encoder.encode(document.text).hash(), dialogue_line(document.text, fields_));
    });
    return [this, candidates = std::move(candidates)] {
      for (const auto& [hash, line] : candidates) {
        if (wanted_.empty() || wanted_[0].text_hash != hash) continue;
        wanted_[0].writer->add_line(line);
        wanted_ = wanted_.subspan(1);
      }
    };
  }

 private:
  const std::vector<std::string>& fields_;
  std::span<const HeldDialogue>& wanted_;
  const Vocabulary& vocabulary_;
  SpecialTokens special_;
  std::vector<uint64_t> first_turns_;
  std::vector<std::optional<Encoder>> encoders_;  // by worker
};

}  // namespace

void copy_original_dialogues(const FileGroup& group, const std::vector<HeldDialogue>& dialogues,
                             const Vocabulary& vocabulary, int64_t threads) {
  std::span<const HeldDialogue> wanted = dialogues;
  run_chunk_pipeline({.groups = {&group}, .threads = threads, .open = [&](size_t) {
                        return std::make_unique<RecordCopier>(group, wanted, vocabulary, threads);
                      }});
  check_unchanged(group);
  if (!wanted.empty()) {
    fail("{}: its dialogues no longer give the tokens that the cache has; remove the cache's data folder",
         group.files.front());
  }
}

}  // namespace keel
