#include "text/corpus/text_stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/units.h"
#include "text/corpus/file_kind.h"

namespace keel {

TextStream::TextStream(const Path& file, const std::string& encoding, bool is_plain_text)
    : bytes_(file), decoder_(encoding) {
  // A folder may hold a million tiny files, which should not each cost a block.
  constexpr size_t kTinyBytes = 8192;
  read_raw(kTinyBytes);
  if (!ended_) read_raw(kBlockBytes - kTinyBytes);
  refuse_foreign_file(file, text_, is_plain_text);
  decoder_.decode(text_, 0, ended_);
}

void TextStream::read_raw(size_t bytes) {
  const size_t from = text_.size();
  text_.reserve(from + bytes + kPaddingBytes);
  text_.resize(from + bytes);
  const size_t count = bytes_.read(text_.data() + from, bytes);
  text_.resize(from + count);
  ended_ = count < bytes;
}

void TextStream::fill(size_t bytes) {
  while (!ended_ && text_.size() < bytes) {
    const size_t from = text_.size();
    // By itself, a string would grow to as much as twice what is asked for.
    if (text_.capacity() < from + kBlockBytes + kPaddingBytes) {
      std::string grown;
      grown.reserve(std::min(2 * from, bytes) + kBlockBytes + kPaddingBytes);
      text_.swap(grown.append(text_));
    }
    read_raw(kBlockBytes);
    decoder_.decode(text_, from, ended_);
    if (normalising_) replace_returns(from);
    if (how_to_name_) check_decoded(from);
  }
}

void TextStream::refuse_undecoded(std::string_view how_to_name) {
  how_to_name_ = how_to_name;
  check_decoded(0);
}

void TextStream::check_decoded(size_t from) {
  const std::string_view fresh = text().substr(from);
  encoding().check(fresh, bytes_.path().native(), checked_lines_ + 1, *how_to_name_);
  checked_lines_ += count_byte(fresh, '\n');
}

std::string TextStream::take(size_t bytes) {
  std::string rest;
  rest.reserve(text_.size() - bytes + (ended_ ? 0 : kBlockBytes) + kPaddingBytes);
  rest.append(text_, bytes);
  std::string front = std::exchange(text_, std::move(rest));
  front.resize(bytes);
  front.reserve(bytes + kPaddingBytes);
  return front;
}

void TextStream::normalise_line_ends() {
  normalising_ = true;
  replace_returns(0);
}

void TextStream::replace_returns(size_t from) {
  size_t kept = from;
  for (size_t at = from; at < text_.size();) {
    if (std::exchange(after_return_, false) && text_[at] == '\n') ++at;
    const size_t end = std::min(text_.find('\r', at), text_.size());
    if (kept != at) std::memmove(text_.data() + kept, text_.data() + at, end - at);
    kept += end - at;
    if (end == text_.size()) break;
    text_[kept++] = '\n';
    after_return_ = true;
    ++returns_;
    at = end + 1;
  }
  text_.resize(kept);
}

std::vector<std::string> TextStream::remarks() const {
  std::vector<std::string> remarks;
  if (const std::optional<std::string> remark = decoder_.remark()) remarks.push_back(*remark);
  if (returns_ > 0)
    remarks.push_back(
        fmt::format("line endings read as LF instead of CRLF or CR: {}", format_count(returns_)));
  return remarks;
}

int64_t count_byte(std::string_view text, char byte) {
  // A fixed stride and a narrow sum let the compiler use vectors.
  constexpr size_t kStride = 128;
  int64_t count = 0;
  for (; text.size() >= kStride; text.remove_prefix(kStride)) {
    uint8_t part = 0;
    for (size_t i = 0; i < kStride; ++i) part += text[i] == byte ? 1 : 0;
    count += part;
  }
  return count + std::ranges::count(text, byte);
}

}  // namespace keel
