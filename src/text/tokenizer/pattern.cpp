#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/regex_dialect.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// What one thread needs to match. The stack takes memory only as far as it is used.
struct MatchScratch {
  static constexpr size_t kStackBytes = size_t{128} << 20;
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 << 10, kStackBytes, nullptr), pcre2_jit_stack_free};

  MatchScratch() {
    if (!data || !context) throw std::bad_alloc();
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    pcre2_set_heap_limit(context.get(), kStackBytes >> 10);
    // Enough to step back through the longest document, and still an end to a pattern that explodes.
    pcre2_set_match_limit(context.get(), 500'000'000);
  }
};

}  // namespace

struct Pattern::Regex {
  Owned<pcre2_code> code{nullptr, pcre2_code_free};
  bool compiled_to_machine_code = false;

  void for_each_match(std::string_view text, const std::string& source,
                      const std::function<void(size_t, size_t)>& take) const {
    thread_local const MatchScratch scratch;
    const auto match = compiled_to_machine_code ? pcre2_jit_match : pcre2_match;
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(scratch.data.get());
    size_t last_end = std::string_view::npos;
    for (size_t at = 0;;) {
      const int status = match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                               PCRE2_NO_UTF_CHECK, scratch.data.get(), scratch.context.get());
      if (status == PCRE2_ERROR_NOMATCH) return;
      if (status < 0) {
        refuse(
            "the pattern {:?} of tokenizer.json cannot be matched on a text of {} bytes ({}); divide that "
            "text",
            source, text.size(), error_text(status));
      }
      const size_t start = found[0];
      const size_t end = found[1];
      if (end != last_end) {
        take(start, end);
        at = last_end = end;
      } else if (at < text.size()) {
        // An empty match that touches the one before does not count.
        at += character_at(text, at).bytes;
      } else {
        return;
      }
    }
  }
};

Pattern Pattern::literal(std::string text) {
  return text.empty() ? regex("") : Pattern(Kind::kLiteral, std::move(text));
}

Pattern Pattern::regex(const std::string& source) {
  const std::string translated = "(*LF)" + translate_regex(source);
  int status = 0;
  PCRE2_SIZE offset = 0;
  auto regex = std::make_shared<Regex>();
  regex->code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                                  PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &status, &offset, nullptr));
  if (!regex->code) refuse("the pattern {:?} is not supported ({}); rewrite it", source, error_text(status));
  // Where the system forbids it, the interpreter gives the same matches.
  regex->compiled_to_machine_code = pcre2_jit_compile(regex->code.get(), PCRE2_JIT_COMPLETE) == 0;
  Pattern pattern(Kind::kRegex, source);
  pattern.regex_ = std::move(regex);
  return pattern;
}

void Pattern::for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& take) const {
  if (text.empty()) return;
  size_t end = 0;
  switch (kind_) {
    case Kind::kRegex:
      regex_->for_each_match(text, text_, take);
      break;
    case Kind::kLiteral:
      for (size_t at = text.find(text_); at != std::string_view::npos; at = text.find(text_, end)) {
        end = at + text_.size();
        take(at, end);
      }
      break;
    case Kind::kCharacter:
      for (size_t at = 0; (at = skip_class(text, end, classes_, false)) < text.size();) {
        end = at + character_at(text, at).bytes;
        take(at, end);
      }
      break;
    case Kind::kWordsAndSigns:
      for (size_t at = 0; (at = skip_class(text, end, kSpaceClass)) < text.size();) {
        end = skip_class(text, at, kWordClass);
        if (end == at) end = skip_class(text, at, kWordClass | kSpaceClass, false);
        take(at, end);
      }
      break;
  }
}

bool replace_matches(std::string_view text, const Pattern& pattern, std::string_view content,
                     std::string& out) {
  bool found = false;
  size_t copied = 0;
  pattern.for_each_match(text, [&](size_t start, size_t end) {
    if (!std::exchange(found, true)) out.clear();
    out.append(text, copied, start - copied).append(content);
    copied = end;
  });
  if (found) out.append(text, copied);
  return found;
}

}  // namespace keel::bpe
