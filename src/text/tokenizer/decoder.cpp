#include "text/tokenizer/decoder.h"

#include <bit>
#include <charconv>
#include <optional>
#include <utility>

#include "text/tokenizer/unicode.h"

// NOLINTBEGIN(misc-no-recursion): a level for each step, and loading limits those
namespace keel::bpe {
namespace {

using DecoderKind = DecoderStep::Kind;
constexpr std::string_view kReplacementCharacter = "\uFFFD";

// A token with a character outside the byte-level alphabet, such as an added one, stands for itself.
std::string bytes_of_byte_level(std::string_view token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const Character next = character_at(token, at);
    const std::optional<uint8_t> byte = byte_level_byte(next.code);
    if (!byte) return std::string(token);
    bytes += static_cast<char>(*byte);
    at += next.bytes;
  }
  return bytes;
}

// Takes text from `bytes` and leaves the start of an unfinished character. Each longest segment that could
// have begun a character and did not becomes one U+FFFD.
std::string take_text(std::string& bytes) {
  std::string text;
  size_t at = 0;
  while (at < bytes.size()) {
    const auto lead = static_cast<uint8_t>(bytes[at]);
    const size_t wanted = lead < 0xC2 || lead > 0xF4 ? 1 : std::countl_one(lead);
    // These limits on the second byte rule out overlong forms, surrogates and what lies beyond U+10FFFF.
    const int lowest = 0x80 + (lead == 0xE0 ? 0x20 : 0) + (lead == 0xF0 ? 0x10 : 0);
    const int highest = 0xBF - (lead == 0xED ? 0x20 : 0) - (lead == 0xF4 ? 0x30 : 0);
    size_t good = 1;
    for (; good < wanted && at + good < bytes.size(); ++good) {
      const auto byte = static_cast<uint8_t>(bytes[at + good]);
      if (good == 1 ? byte < lowest || byte > highest : !is_continuation(bytes[at + good])) break;
    }
    if (good < wanted && at + good == bytes.size()) break;
    const bool whole = lead < 0x80 || (wanted > 1 && good == wanted);
    text += whole ? std::string_view(bytes).substr(at, good) : kReplacementCharacter;
    at += good;
  }
  bytes.erase(0, at);
  return text;
}

// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[token[3] == '+' ? 4 : 3], &token[5], byte, 16).ptr != &token[5])
    return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

Decoder::Decoder(std::span<const DecoderStep> steps) {
  bool fused = false;
  for (const DecoderStep& step : steps) {
    const bool works_on_parts =
        step.kind == DecoderKind::kFuse || (step.kind == DecoderKind::kStrip && step.stop == 0);
    stages_.push_back({.step = &step, .fused = fused, .gathers = fused && !works_on_parts});
    if (step.kind == DecoderKind::kByteFallback) fused = false;
    if (step.kind == DecoderKind::kFuse || step.kind == DecoderKind::kByteLevel) fused = true;
  }
}

void Decoder::pass(size_t index, std::string_view token, std::string& text) {
  if (index == stages_.size()) {
    text += token;
  } else if (stages_[index].gathers) {
    stages_[index].held += token;
  } else {
    apply(index, token, text);
  }
}

void Decoder::apply(size_t index, std::string_view token, std::string& text) {
  Stage& stage = stages_[index];
  const DecoderStep& step = *stage.step;
  std::string changed;
  switch (step.kind) {
    case DecoderKind::kJoinWithSpaces:
      if (stage.seen++ > 0) pass(index + 1, " ", text);
      break;
    case DecoderKind::kByteLevel:
      stage.held += bytes_of_byte_level(token);
      token = changed = take_text(stage.held);
      break;
    case DecoderKind::kByteFallback:
      if (const std::optional<char> byte = fallback_byte(token)) {
        stage.held += *byte;
        return;
      }
      release_bytes(index, text);
      break;
    case DecoderKind::kMetaspace:
      if (replace_matches(token, step.pattern, stage.seen++ < step.start ? "" : " ", changed))
        token = changed;
      break;
    case DecoderKind::kReplace:
      if (replace_matches(token, step.pattern, step.content, changed)) token = changed;
      break;
    case DecoderKind::kStrip:
      if (!stage.fused) stage.seen = 0;
      for (; stage.seen < step.start && token.starts_with(step.content); ++stage.seen) {
        token.remove_prefix(step.content.size());
      }
      if (!token.empty()) stage.seen = step.start;
      for (size_t count = 0; count < step.stop && token.ends_with(step.content); ++count) {
        token.remove_suffix(step.content.size());
      }
      break;
    case DecoderKind::kFuse:
      break;
  }
  pass(index + 1, token, text);
}

// One bad byte spoils the whole run of byte tokens that it stands in.
void Decoder::release_bytes(size_t index, std::string& text) {
  const std::string bytes = std::exchange(stages_[index].held, {});
  if (bytes.empty()) return;
  if (is_valid_utf8(bytes)) {
    pass(index + 1, bytes, text);
    return;
  }
  for (size_t count = 0; count < bytes.size(); ++count) pass(index + 1, kReplacementCharacter, text);
}

void Decoder::finish(std::string& text) {
  for (size_t index = 0; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    if (stage.gathers) apply(index, std::exchange(stage.held, {}), text);
    if (stage.step->kind == DecoderKind::kByteFallback) release_bytes(index, text);
    if (!std::exchange(stage.held, {}).empty()) pass(index + 1, kReplacementCharacter, text);
  }
}

}  // namespace keel::bpe
// NOLINTEND(misc-no-recursion)
