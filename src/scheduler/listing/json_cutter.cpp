#include "scheduler/listing/json_cutter.h"

#include <utility>

#include "scheduler/listing/words.h"

namespace keel {

void JsonCutter::add(std::string_view piece) {
  size_t from = 0;
  for (size_t at = 0; at < piece.size(); ++at) {
    const char c = piece[at];
    if (c == '\n') ++line_;
    if (is_in_string_) {
      is_in_string_ = is_escaped_ || c != '"';
      is_escaped_ = !is_escaped_ && c == '\\';
      if (is_in_string_ && depth_ == 1 && last_key_.size() <= key_.size()) last_key_ += c;
    } else if (c == '"' && depth_ > 0) {
      is_in_string_ = true;
      if (depth_ == 1) last_key_.clear();
    } else if (c == '{' || (c == '[' && (depth_ > 0 || may_be_bare_))) {
      if (open(c)) from = at;
    } else if ((c == '}' || c == ']') && depth_ > 0) {
      close(piece.substr(from, at + 1 - from));
    }
  }
  if (object_line_ > 0) object_ += piece.substr(from);
}

bool JsonCutter::open(char bracket) {
  const bool starts_object = bracket == '{' && list_depth_ > 0 && depth_ == list_depth_;
  if (starts_object) object_line_ = line_;
  if (bracket == '[' && list_depth_ == 0 && (depth_ == 0 || (depth_ == 1 && last_key_ == key_)))
    list_depth_ = depth_ + 1;
  ++depth_;
  return starts_object;
}

void JsonCutter::close(std::string_view piece) {
  if (--depth_ < list_depth_) {
    list_depth_ = 0;
    has_whole_list_ = true;
  }
  if (depth_ != list_depth_ || object_line_ == 0) return;
  object_ += piece;
  // A job's name is whatever bytes its owner typed, and schedulers do not escape them all.
  for (char& c : object_) c = static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  each_(valid_utf8(object_), std::exchange(object_line_, 0));
  object_.clear();
}

}  // namespace keel
