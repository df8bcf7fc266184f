// Parses corpus files on many threads and delivers the results in the files' order, in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/file_group.h"
#include "text/corpus/corpus_reader.h"

namespace keel {

// Parses one chunk, as CorpusChunk::parse does.
using ChunkParser = std::function<ReadCounts(const std::function<void(const Document&)>& take)>;

// Takes the content of one group. It is dropped without finish() if the work fails or is stopped.
class GroupSink {
 public:
  virtual ~GroupSink() = default;
  // Called side by side; `worker` is below the count of threads. Returns what must be done in order.
  virtual std::function<void()> parse(const ChunkParser& parse_chunk, int64_t worker) = 0;
  // Called in order, after the file's last chunk.
  virtual void end_file(size_t /*file*/, const std::vector<std::string>& /*notes*/) {}
  // Called on the thread that runs the pipeline, which has time to wait for the disk.
  virtual void finish() {}
};

struct ChunkPipeline {
  std::vector<const FileGroup*> groups;
  int64_t threads = 1;
  // The sink of a group, by its place in `groups`; null passes the group over.
  std::function<std::unique_ptr<GroupSink>(size_t)> open;
  // Told now and then how many bytes of the files have been read.
  std::function<void(int64_t)> progress;
};

// Throws the error that comes first in the files, after finishing the groups before it.
void run_chunk_pipeline(const ChunkPipeline& pipeline);

}  // namespace keel
