// For tests and fuzzing: small tokenizer.json texts in the styles of GPT-2 and Llama 2.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "text/tokenizer/unicode.h"

namespace keel::bpe {

// The bytes have the ids 0 to 255, and `tokens` those from 256 on. `options` and `components` are JSON
// fields.
inline std::string sample_json(bool byte_level, const std::vector<std::string>& tokens,
                               std::string_view merges, std::string_view options,
                               std::string_view components) {
  std::string vocabulary;
  for (size_t id = 0; id < 256 + tokens.size(); ++id) {
    std::string token = id < 256 ? fmt::format("<0x{:02X}>", id) : tokens[id - 256];
    if (id < 256 && byte_level)
      token = fmt::format("\\u{:04X}", static_cast<uint32_t>(byte_level_character(id)));
    vocabulary += fmt::format(R"({}"{}":{})", id == 0 ? "" : ",", token, id);
  }
  return fmt::format(R"({{{},"model":{{{},"vocab":{{{}}},"merges":[{}]}}}})", components, options, vocabulary,
                     merges);
}

// "Ġt" 256, "he" 257, "Ġthe" 258, "hehe" 259, "ĠĠ" 260, the special "<|end|>" 261 and the plain "<think>"
// 262.
inline std::string byte_level_sample() {
  return sample_json(true, {"Ġt", "he", "Ġthe", "hehe", "ĠĠ"}, R"("Ġ t","h e","Ġt he","he he","Ġ Ġ")",
                     R"("type":"BPE")", R"(
      "added_tokens":[{"id":261,"content":"<|end|>","special":true},{"id":262,"content":"<think>"}],
      "pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},"decoder":{"type":"ByteLevel"})");
}

// "<s>" 256, which is put first, "▁" 257, "a" 258, "b" 259, "▁a" 260, "ab" 261 and "▁▁" 262.
inline std::string byte_fallback_sample() {
  return sample_json(false, {"<s>", "▁", "a", "b", "▁a", "ab", "▁▁"}, R"(["▁","a"],["a","b"],["▁","▁"])",
                     R"("byte_fallback":true)", R"(
      "added_tokens":[{"id":256,"content":"<s>","special":true}],
      "normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},
        {"type":"Replace","pattern":{"String":" "},"content":"▁"}]},
      "post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},
        {"Sequence":{"id":"A"}}],"special_tokens":{"<s>":{"ids":[256]}}},
      "decoder":{"type":"Sequence","decoders":[{"type":"Replace","pattern":{"String":"▁"},"content":" "},
        {"type":"ByteFallback"},{"type":"Fuse"},{"type":"Strip","content":" ","start":1,"stop":0}]})");
}

}  // namespace keel::bpe
