// Cuts the objects of a list out of JSON that comes in pieces, since a scheduler's can run to gigabytes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace keel {

// Follows only strings and nesting. Documents may follow each other, with any notices between them.
class JsonCutter {
 public:
  // Gets an object, as valid UTF-8 without control characters, and the line on which it starts.
  using Each = std::function<void(const std::string&, int64_t)>;

  // The list is the member `key` of a document; with `may_be_bare`, it may also be the document itself.
  JsonCutter(std::string_view key, bool may_be_bare, Each each)
      : key_(key), may_be_bare_(may_be_bare), each_(std::move(each)) {}

  void add(std::string_view piece);

  // Of the object that has begun and not ended.
  size_t held_bytes() const { return object_.size(); }
  int64_t line() const { return line_; }
  bool is_cut_short() const { return depth_ > 0; }
  bool has_whole_list() const { return has_whole_list_; }

 private:
  // Whether an object of the list starts here.
  bool open(char bracket);
  // `piece` ends with the bracket.
  void close(std::string_view piece);

  std::string key_;
  bool may_be_bare_;
  Each each_;
  std::string object_;
  std::string last_key_;
  int64_t line_ = 1;
  int64_t object_line_ = 0;  // 0 outside an object of the list
  int64_t depth_ = 0;
  int64_t list_depth_ = 0;  // 0 outside the list
  bool is_in_string_ = false;
  bool is_escaped_ = false;
  bool has_whole_list_ = false;
};

}  // namespace keel
