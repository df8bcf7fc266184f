#include "engine/infer/generator.h"

#include "base/hash.h"
#include "engine/infer/scorer.h"

namespace keel {

Generator::Generator(const Model& model, std::vector<TokenId> prompt, const Sampling& sampling, uint64_t seed,
                     int64_t vocabulary)
    : model_(model),
      text_(std::move(prompt)),
      sampling_(sampling),
      key_(hash64("sampling", seed)),
      vocabulary_(vocabulary),
      cache_{std::vector<DecodingCache::Block>(model.spec().blocks.size())} {}

TokenId Generator::next() {
  for (const RopeSpec& rope : model_.spec().ropes) {
    // LongRoPE turns all tokens otherwise once the text has outgrown the original context.
    if (!rope.long_frequencies.empty() && cache_.tokens == rope.original_context) cache_.tokens = 0;
  }
  const Sequence sequence = unlabelled_sequence(std::span(text_).subspan(cache_.tokens), cache_.tokens);
  MicroBatch batch = model_.pack({{&sequence, 1}});
  batch.cache = &cache_;
  const Tensor logits = model_.logits(batch, 1).slice(1, 0, vocabulary_).cpu();
  cache_.tokens += sequence.tokens;
  return text_.emplace_back(choose_token({logits.data_ptr<float>(), static_cast<size_t>(logits.numel())},
                                         sampling_, unit_interval(random_bits(key_, cache_.tokens))));
}

}  // namespace keel
