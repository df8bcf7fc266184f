#include "model/weights/chunk_writer.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel_for.h"
#include "base/system.h"

namespace keel {
namespace {

constexpr int64_t kMostChunkMemoryBytes = int64_t{2} << 30;
// A chunk is made from up to two copies of its numbers in fp32.
constexpr int64_t kMemoryPerChunkByte = 8;

}  // namespace

FileChunk ready_chunk(const std::string& bytes) {
  return {std::ssize(bytes), [bytes] { return bytes; }};
}

void ChunkWriter::write_file(const std::vector<FileChunk>& chunks, const Path& path) {
  std::vector<int64_t> offsets = {0};
  int64_t largest = 1;
  for (const FileChunk& chunk : chunks) {
    offsets.push_back(offsets.back() + chunk.bytes);
    largest = std::max(largest, chunk.bytes);
  }
  const int64_t room = std::min(kMostChunkMemoryBytes, available_memory_bytes() / 4);
  AtomicFile file(path);
  std::mutex mutex;
  parallel_for(chunks.size(), std::min(threads_, room / (kMemoryPerChunkByte * largest)), [&](size_t i) {
    const std::string bytes = chunks[i].make();
    if (std::ssize(bytes) != chunks[i].bytes)
      fail("{}: a chunk has {} bytes instead of {}", path, bytes.size(), chunks[i].bytes);
    file.write_at(offsets[i], bytes);
    const std::scoped_lock lock(mutex);
    written_bytes_ += chunks[i].bytes;
    progress_.update(static_cast<double>(written_bytes_) / static_cast<double>(total_bytes_),
                     path.filename().native());
  });
  file.commit();
}

}  // namespace keel
