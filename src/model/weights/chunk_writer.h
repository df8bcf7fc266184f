// Writes large files on many threads. Each chunk has its place beforehand, so the threads change no byte.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/console.h"
#include "base/path.h"

namespace keel {

// Some bytes of a file, which any thread can make at any time.
struct FileChunk {
  int64_t bytes = 0;
  std::function<std::string()> make;
};

FileChunk ready_chunk(const std::string& bytes);

class ChunkWriter {
 public:
  // `total_bytes` is about the size of all its files, for the progress bar.
  ChunkWriter(int64_t total_bytes, int64_t threads) : total_bytes_(total_bytes), threads_(threads) {}

  // The file appears only when it is whole. A thread holds one chunk at a time, so fewer work if the chunks
  // are large. Throws the error that comes first in the file, and Stopped on request.
  void write_file(const std::vector<FileChunk>& chunks, const Path& path);

 private:
  int64_t total_bytes_;
  int64_t threads_;
  int64_t written_bytes_ = 0;
  Progress progress_{"exporting"};
};

}  // namespace keel
