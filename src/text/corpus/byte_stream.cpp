#include "text/corpus/byte_stream.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/file.h"

namespace keel {
namespace {

class PlainStream final : public ByteStream {
 public:
  explicit PlainStream(InputFile file) : file_(std::move(file)) {}

  size_t read(char* out, size_t bytes) override {
    const int64_t count = std::min(static_cast<int64_t>(bytes), file_.size() - offset_);
    file_.read(offset_, out, count);
    offset_ += count;
    return count;
  }
  int64_t disk_bytes_read() const override { return offset_; }
  const Path& path() const { return file_.path(); }

 private:
  InputFile file_;
  int64_t offset_ = 0;
};

// Both formats allow several members in a row, as `cat` and parallel compressors make them.
class CompressedStream : public ByteStream {
 public:
  CompressedStream(InputFile file, std::string_view name) : file_(std::move(file)), name_(name) {}
  CompressedStream(const CompressedStream&) = delete;
  CompressedStream& operator=(const CompressedStream&) = delete;

  size_t read(char* out, size_t bytes) final {
    std::span<char> room(out, bytes);
    while (!room.empty()) {
      if (input_.empty()) input_ = {block_.data(), file_.read(block_.data(), block_.size())};
      const bool input_ended = input_.empty();
      if (!in_member_) {
        if (input_ended) break;
        // Tapes and some archivers pad with zeros.
        input_.remove_prefix(std::min(input_.find_first_not_of('\0'), input_.size()));
        if (input_.empty()) continue;
      }
      const size_t room_before = room.size();
      in_member_ = !expand(input_, room);
      if (in_member_ && input_ended && room.size() == room_before) {
        refuse("{}: the {} data is cut short after {} bytes; copy or download the file again", file_.path(),
               name_, file_.disk_bytes_read());
      }
    }
    return bytes - room.size();
  }
  int64_t disk_bytes_read() const final { return file_.disk_bytes_read() - std::ssize(input_); }

 protected:
  // Shortens both by what it used. Returns whether a member ended.
  virtual bool expand(std::string_view& input, std::span<char>& room) = 0;

  [[noreturn]] void refuse_damage(std::string_view reason) const {
    refuse("{}: the {} data is damaged ({}); copy or download the file again", file_.path(), name_, reason);
  }

 private:
  PlainStream file_;
  std::string_view name_;
  std::string block_ = std::string(size_t{128} << 10, '\0');
  std::string_view input_;
  bool in_member_ = false;
};

class GzipStream final : public CompressedStream {
 public:
  explicit GzipStream(InputFile file) : CompressedStream(std::move(file), "gzip") {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&state_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&state_); }

 protected:
  bool expand(std::string_view& input, std::span<char>& room) override {
    state_.next_in = reinterpret_cast<const Bytef*>(input.data());
    state_.avail_in = input.size();
    state_.next_out = reinterpret_cast<Bytef*>(room.data());
    state_.avail_out = room.size();
    const int status = inflate(&state_, Z_NO_FLUSH);
    input.remove_prefix(input.size() - state_.avail_in);
    room = room.last(state_.avail_out);
    if (status == Z_OK || status == Z_BUF_ERROR) return false;
    if (status != Z_STREAM_END) refuse_damage(state_.msg != nullptr ? state_.msg : zError(status));
    inflateReset(&state_);
    return true;
  }

 private:
  z_stream state_{};
};

class ZstdStream final : public CompressedStream {
 public:
  explicit ZstdStream(InputFile file) : CompressedStream(std::move(file), "zstd"), state_(ZSTD_createDCtx()) {
    if (state_ == nullptr) throw std::bad_alloc();
    // Large public dumps are made with `zstd --long=31`. Only a file that asks for such a window costs it.
    ZSTD_DCtx_setParameter(state_, ZSTD_d_windowLogMax, 31);
  }
  ~ZstdStream() override { ZSTD_freeDCtx(state_); }

 protected:
  bool expand(std::string_view& input, std::span<char>& room) override {
    ZSTD_inBuffer in = {input.data(), input.size(), 0};
    ZSTD_outBuffer out = {room.data(), room.size(), 0};
    const size_t status = ZSTD_decompressStream(state_, &out, &in);
    if (ZSTD_isError(status) != 0) refuse_damage(ZSTD_getErrorName(status));
    input.remove_prefix(in.pos);
    room = room.subspan(out.pos);
    return status == 0;
  }

 private:
  ZSTD_DCtx* state_;
};

}  // namespace

std::unique_ptr<ByteStream> open_bytes(const Path& file) {
  InputFile input(file);
  std::string magic(4, '\0');
  input.read(0, magic.data(), std::min<int64_t>(input.size(), 4));
  if (magic.starts_with("\x1F\x8B")) return std::make_unique<GzipStream>(std::move(input));
  const bool is_skippable_frame = (magic[0] & 0xF0) == 0x50 && magic.ends_with("\x2A\x4D\x18");
  if (magic == "\x28\xB5\x2F\xFD" || is_skippable_frame)
    return std::make_unique<ZstdStream>(std::move(input));
  return std::make_unique<PlainStream>(std::move(input));
}

}  // namespace keel
