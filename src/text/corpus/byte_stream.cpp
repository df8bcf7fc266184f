#include "text/corpus/byte_stream.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "base/error.h"

namespace keel {
namespace {

[[noreturn]] void refuse_damage(const Path& file, std::string_view compression, std::string_view reason) {
  refuse("{}: the {} data is damaged ({}); copy or download the file again", file, compression, reason);
}

ByteStream::Decompressor gzip_decompressor(const Path& file) {
  constexpr int kGzipWrapper = 16;
  const std::shared_ptr<z_stream> state(new z_stream{}, [](z_stream* ended) {
    inflateEnd(ended);
    delete ended;
  });
  if (inflateInit2(state.get(), MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  return [state, file](std::string_view& input, std::span<char>& room) {
    state->next_in = reinterpret_cast<const Bytef*>(input.data());
    state->avail_in = input.size();
    state->next_out = reinterpret_cast<Bytef*>(room.data());
    state->avail_out = room.size();
    const int status = inflate(state.get(), Z_NO_FLUSH);
    input.remove_prefix(input.size() - state->avail_in);
    room = room.last(state->avail_out);
    if (status == Z_OK || status == Z_BUF_ERROR) return false;
    if (status != Z_STREAM_END)
      refuse_damage(file, "gzip", state->msg != nullptr ? state->msg : zError(status));
    inflateReset(state.get());
    return true;
  };
}

ByteStream::Decompressor zstd_decompressor(const Path& file) {
  const std::shared_ptr<ZSTD_DCtx> state(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (state == nullptr) throw std::bad_alloc();
  // Large public dumps are made with `zstd --long=31`. Only a file that asks for such a window costs it.
  ZSTD_DCtx_setParameter(state.get(), ZSTD_d_windowLogMax, 31);
  return [state, file](std::string_view& input, std::span<char>& room) {
    ZSTD_inBuffer in = {input.data(), input.size(), 0};
    ZSTD_outBuffer out = {room.data(), room.size(), 0};
    const size_t status = ZSTD_decompressStream(state.get(), &out, &in);
    if (ZSTD_isError(status) != 0) refuse_damage(file, "zstd", ZSTD_getErrorName(status));
    input.remove_prefix(in.pos);
    room = room.subspan(out.pos);
    return status == 0;
  };
}

}  // namespace

ByteStream::ByteStream(const Path& file) : file_(file) {
  std::string magic(4, '\0');
  file_.read(0, magic.data(), std::min<int64_t>(file_.size(), 4));
  const bool is_gzip = magic.starts_with("\x1F\x8B");
  const bool is_skippable_frame = (magic[0] & 0xF0) == 0x50 && magic.ends_with("\x2A\x4D\x18");
  if (!is_gzip && magic != "\x28\xB5\x2F\xFD" && !is_skippable_frame) return;
  compression_ = is_gzip ? "gzip" : "zstd";
  decompress_ = is_gzip ? gzip_decompressor(file) : zstd_decompressor(file);
  block_.resize(size_t{128} << 10);
}

size_t ByteStream::read_disk(char* out, size_t bytes) {
  const int64_t count = std::min(static_cast<int64_t>(bytes), file_.size() - offset_);
  file_.read(offset_, out, count);
  offset_ += count;
  return count;
}

// Both formats allow several members in a row, as `cat` and parallel compressors make them.
size_t ByteStream::read(char* out, size_t bytes) {
  if (!decompress_) return read_disk(out, bytes);
  std::span<char> room(out, bytes);
  while (!room.empty()) {
    if (input_.empty()) input_ = {block_.data(), read_disk(block_.data(), block_.size())};
    const bool input_ended = input_.empty();
    if (!in_member_) {
      if (input_ended) break;
      // Tapes and some archivers pad with zeros.
      input_.remove_prefix(std::min(input_.find_first_not_of('\0'), input_.size()));
      if (input_.empty()) continue;
    }
    const size_t room_before = room.size();
    in_member_ = !decompress_(input_, room);
    if (in_member_ && input_ended && room.size() == room_before) {
      refuse("{}: the {} data is cut short after {} bytes; copy or download the file again", path(),
             compression_, offset_);
    }
  }
  return bytes - room.size();
}

}  // namespace keel
