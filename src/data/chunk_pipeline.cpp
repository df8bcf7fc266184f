#include "data/chunk_pipeline.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "base/signals.h"
#include "text/corpus/file_kind.h"
#include "text/dialogue/special_tokens.h"

namespace keel {
namespace {

using Lock = std::unique_lock<std::mutex>;

// A chunk on its way, or the end of a file, or an error.
struct QueuedChunk {
  std::unique_ptr<CorpusChunk> chunk;
  std::function<void()> deliver;
  std::exception_ptr error;
  size_t file = 0;    // within its group
  int64_t bytes = 0;  // what it holds, as far as is known
  bool last = false;
};

// A group between its first read and its finish.
struct Stream {
  size_t index = 0;
  // These belong to the thread that set `reading`.
  std::unique_ptr<GroupSink> sink;
  std::shared_ptr<CorpusReader> reader;
  size_t file = 0;

  bool reading = false;
  bool exhausted = false;
  bool delivering = false;
  int64_t issued = 0;
  int64_t last_huge_bytes = 0;  // of the last piece's text if that was huge, else 0
  int64_t delivered = 0;
  std::map<int64_t, QueuedChunk> ready;
};

template <class Action>
std::exception_ptr error_of(Action&& action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

class Runner {
 public:
  explicit Runner(const ChunkPipeline& pipeline) : pipeline_(pipeline), end_(pipeline.groups.size()) {}

  void run() {
    {
      std::vector<std::jthread> workers;
      const std::exception_ptr error = error_of([&] {
        for (int64_t i = 0; i < pipeline_.threads; ++i) workers.emplace_back([this, i] { work(i); });
      });
      Lock lock(mutex_);
      if (error) give_up(0, error);
      finish_streams(lock);
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  // Ends the groups from `index` on.
  void give_up(size_t index, const std::exception_ptr& error) {
    if (index >= end_) return;
    end_ = index;
    error_ = error;
    for (Stream& stream : streams_) stream.exhausted |= stream.index >= index;
    workers_wake_.notify_all();
  }

  bool all_read() const { return next_ >= end_ && std::ranges::all_of(streams_, &Stream::exhausted); }

  Stream* pick_stream() {
    // A huge document takes several times its size, so few are in flight at once.
    const int64_t most_bytes = std::max<int64_t>(32, 8 * pipeline_.threads) << 20;
    constexpr int64_t kSpare = 8;
    // One thread decompresses about as fast as four tokenize.
    const int64_t most_readers = std::min<int64_t>(1 + pipeline_.threads / 4, 16);
    if (pieces_in_flight_ >= 2 * pipeline_.threads + kSpare) return nullptr;
    if (bytes_in_flight_ >= most_bytes) return nullptr;
    int64_t readers = 0;
    for (Stream& stream : streams_) {
      if (stream.exhausted) continue;
      if (!stream.reading) return &stream;
      ++readers;
    }
    if (next_ >= end_ || readers >= most_readers || std::ssize(streams_) >= most_readers + kSpare)
      return nullptr;
    return &streams_.emplace_back(Stream{.index = next_++});
  }

  void read(Stream& stream, QueuedChunk& piece) const {
    throw_if_stop_requested();
    const FileGroup& group = *pipeline_.groups[stream.index];
    if (!stream.sink) stream.sink = pipeline_.open(stream.index);
    if (!stream.sink) {
      piece.last = true;
      return;
    }
    const int64_t before = stream.reader ? stream.reader->bytes_read() : 0;
    if (!stream.reader) stream.reader = open_corpus(group.files[stream.file], group.options);
    piece.file = stream.file;
    piece.chunk = stream.reader->next();
    piece.bytes = stream.reader->bytes_read() - before;
    if (piece.chunk) return;
    piece.deliver = [sink = stream.sink.get(), file = stream.file, reader = std::move(stream.reader)] {
      sink->end_file(file, reader->remarks());
    };
    piece.last = ++stream.file == group.files.size();
  }

  void parse(Stream& stream, QueuedChunk& piece, int64_t worker, Lock& lock) {
    constexpr int64_t kHugeBytes = 1 << 20;
    const auto count_at_least = [&](int64_t bytes) {
      bytes_in_flight_ += std::max<int64_t>(bytes - piece.bytes, 0);
      piece.bytes = std::max(piece.bytes, bytes);
    };
    // After one huge document, expect another.
    count_at_least(std::exchange(stream.last_huge_bytes, 0));
    lock.unlock();
    workers_wake_.notify_one();
    const FileGroup& group = *pipeline_.groups[stream.index];
    const Path& file = group.files[piece.file];
    const auto watched = [&](const std::function<void(const Document&)>& take) {
      return piece.chunk->parse([&](const Document& document) {
        // A compressed file does not tell how large a chunk is, so its documents are watched.
        if (std::ssize(document.text) > kHugeBytes) {
          const std::scoped_lock inner(mutex_);
          count_at_least(stream.last_huge_bytes = std::ssize(document.text));
        }
        try {
          take(document);
        } catch (const SpecialTokenFound& found) {
          // A sink does not know a document's file, so the refusal gets its place here.
          const std::string& format = group.options.format;
          const bool is_plain = (format == "auto" ? format_of_name(file) : format) == "text";
          refuse("{}:{}: {}", file, document.line + (is_plain ? found.lines_before : 0), found.what());
        }
      });
    };
    piece.error = error_of([&] { piece.deliver = stream.sink->parse(watched, worker); });
    piece.chunk.reset();
    lock.lock();
  }

  void work(int64_t worker) {
    Lock lock(mutex_);
    while (!all_read()) {
      Stream* stream = pick_stream();
      if (stream == nullptr) {
        workers_wake_.wait(lock);
        continue;
      }
      const int64_t ticket = stream->issued++;
      stream->reading = true;
      ++pieces_in_flight_;
      lock.unlock();
      QueuedChunk piece;
      piece.error = error_of([&] { read(*stream, piece); });
      lock.lock();
      stream->reading = false;
      stream->exhausted |= piece.last || piece.error;
      bytes_in_flight_ += piece.bytes;
      bytes_read_ += piece.bytes;
      if (piece.chunk) parse(*stream, piece, worker, lock);
      stream->ready.emplace(ticket, std::move(piece));
      deliver(*stream, lock);
    }
    workers_wake_.notify_all();
  }

  // Whichever thread finds the next piece ready delivers it, and those that follow.
  void deliver(Stream& stream, Lock& lock) {
    if (stream.delivering) return;
    stream.delivering = true;
    while (auto node = stream.ready.extract(stream.delivered)) {
      QueuedChunk& piece = node.mapped();
      const bool wanted = stream.index < end_;
      lock.unlock();
      if (wanted && piece.deliver) piece.error = error_of(piece.deliver);
      piece.deliver = nullptr;
      lock.lock();
      if (piece.error) give_up(stream.index, piece.error);
      ++stream.delivered;
      --pieces_in_flight_;
      bytes_in_flight_ -= piece.bytes;
      workers_wake_.notify_one();
    }
    stream.delivering = false;
    if (is_complete(stream)) finisher_wakes_.notify_one();
  }

  static bool is_complete(const Stream& stream) {
    return stream.exhausted && stream.delivered == stream.issued;
  }

  void finish_streams(Lock& lock) {
    while (next_ < end_ || !streams_.empty()) {
      const auto stream = std::ranges::find_if(streams_, is_complete);
      if (stream == streams_.end()) {
        finisher_wakes_.wait_for(lock, std::chrono::milliseconds(100));
      } else {
        const bool wanted = stream->index < end_;
        std::unique_ptr<GroupSink> sink = std::move(stream->sink);
        lock.unlock();
        const std::exception_ptr error = wanted && sink ? error_of([&] { sink->finish(); }) : nullptr;
        sink.reset();
        lock.lock();
        if (error) give_up(stream->index, error);
        streams_.erase(stream);
        workers_wake_.notify_one();
      }
      if (pipeline_.progress) pipeline_.progress(bytes_read_);
    }
  }

  const ChunkPipeline& pipeline_;
  std::mutex mutex_;
  std::condition_variable workers_wake_;
  std::condition_variable finisher_wakes_;
  std::list<Stream> streams_;
  size_t next_ = 0;
  size_t end_;  // the first group that is not to be finished
  std::exception_ptr error_;
  int64_t pieces_in_flight_ = 0;
  int64_t bytes_in_flight_ = 0;
  int64_t bytes_read_ = 0;
};

}  // namespace

void run_chunk_pipeline(const ChunkPipeline& pipeline) { Runner(pipeline).run(); }

}  // namespace keel
