#include "text/corpus/json_cutter.h"

#include <algorithm>

#include "base/strings.h"
#include "text/corpus/text_stream.h"

namespace keel {

void JsonListReader::add(std::string_view block) {
  std::string_view rest = held_.append(block);
  for (size_t length = 0; !rest.empty() && (length = read(rest)) != kNone; rest.remove_prefix(length))
    line_ += count_byte(rest.substr(0, length), '\n');
  held_.erase(0, held_.size() - rest.size());
}

size_t JsonListReader::read(std::string_view text) {
  const char c = text[0];
  if (c == '[' && !is_in_list_ && (is_in_document_ ? is_after_key_ : may_be_bare_)) {
    is_in_list_ = true;
  } else if (!is_in_list_ && c == (is_in_document_ ? '}' : '{')) {
    is_in_document_ = !is_in_document_;
  } else if (is_in_list_ && c == ']') {
    is_in_list_ = false;
    has_whole_list_ = true;
  } else if (is_cut_short() && (c == '"' || c == '{' || c == '[')) {
    const size_t length = scanner_.length(text);
    if (length == kNone) return kNone;
    scanner_ = {};
    is_after_key_ = text.substr(0, length) == quoted_key_;
    if (!is_in_list_ || c != '{') return length;
    // A job's name is whatever bytes its owner typed, and schedulers do not escape them all.
    std::string object = valid_utf8(text.substr(0, length));
    std::ranges::replace_if(object, [](unsigned char byte) { return byte < ' '; }, ' ');
    each_(object, line_);
    return length;
  }
  return 1;
}

}  // namespace keel
