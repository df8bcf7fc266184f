#include "text/tokenizer/pre_tokenizer.h"

#include "text/tokenizer/unicode.h"

// NOLINTBEGIN(misc-no-recursion): a level for each step, and loading limits those
namespace keel::bpe {
namespace {

// Whether a segment stays with the one before it.
bool joins_previous(SplitBehavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious:
      return matched && !previous_matched;
    case SplitBehavior::kMergedWithNext:
      return previous_matched && !matched;
    case SplitBehavior::kContiguous:
      return previous_matched == matched;
    default:
      return false;
  }
}

template <class Emit>
void split(const SplitStep& step, Piece piece, Emit emit) {
  size_t start = 0;  // of the part being gathered
  size_t end = 0;
  bool previous_matched = false;
  const auto add_segment = [&](size_t segment_end, bool matched) {
    if (!joins_previous(step.behavior, previous_matched, matched)) {
      if (start < end) emit(piece.part(start, end));
      start = matched && step.behavior == SplitBehavior::kRemoved ? segment_end : end;
    }
    end = segment_end;
    previous_matched = matched;
  };
  step.pattern.for_each_match(piece.text, [&](size_t match_start, size_t match_end) {
    if (match_start > end) add_segment(match_start, step.invert);
    add_segment(match_end, !step.invert);
  });
  if (end < piece.text.size()) add_segment(piece.text.size(), step.invert);
  emit(piece.part(start, end));
}

}  // namespace

void PreTokenizer::run_from(size_t index, Piece piece, const Take& take) {
  if (piece.text.empty()) return;
  if (index == steps_.size()) {
    take(piece.text);
    return;
  }
  const auto next = [&](Piece part) { run_from(index + 1, part, take); };
  std::string& buffer = buffers_[index][0];
  if (const auto* splitting = std::get_if<SplitStep>(&steps_[index])) {
    split(*splitting, piece, next);
  } else if (const auto* respelling = std::get_if<NormalizerStep>(&steps_[index])) {
    next(normalize({respelling, 1}, piece, buffers_[index]));
  } else if (const auto* prefixing = std::get_if<PrefixStep>(&steps_[index])) {
    const std::string& prefix = prefixing->prefix;
    if (piece.text.starts_with(prefix) || (prefixing->opening_only && piece.opening_bytes == 0)) {
      next(piece);
    } else {
      next({buffer.assign(prefix).append(piece.text),
            piece.opening_bytes == 0 ? 0 : piece.opening_bytes + prefix.size()});
    }
  } else {
    buffer.clear();
    append_byte_level(buffer, piece.text.substr(0, piece.opening_bytes));
    const size_t opening_bytes = buffer.size();
    append_byte_level(buffer, piece.text.substr(piece.opening_bytes));
    next({buffer, opening_bytes});
  }
}

}  // namespace keel::bpe
// NOLINTEND(misc-no-recursion)
