#include "engine/comm/host_backend.h"

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "base/units.h"
#include "engine/comm/transport.h"
#include "layout/mesh.h"
#include "run/heartbeat.h"

namespace keel {
namespace {

struct Buffer {
  std::byte* data;
  int64_t count;
  at::ScalarType type;

  std::span<std::byte> bytes() const { return {data, count * c10::elementSize(type)}; }
  Buffer part(Range range) const { return {data + range.first * c10::elementSize(type), range.count, type}; }
};

// Adds in the order of the ranks, and bf16 in fp32, so the sum does not depend on who takes it.
template <class Stored, class Sum = Stored>
void add_up(const std::vector<const std::byte*>& terms, const Buffer& out) {
  constexpr int64_t kBlock = 1024;
  std::array<Sum, kBlock> sums{};
  for (int64_t first = 0; first < out.count; first += kBlock) {
    const int64_t count = std::min(kBlock, out.count - first);
    sums.fill(0);
    for (const std::byte* term : terms) {
      const Stored* numbers = reinterpret_cast<const Stored*>(term) + first;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) sums[i] += static_cast<Sum>(numbers[i]);
    }
    std::copy_n(sums.begin(), count, reinterpret_cast<Stored*>(out.data) + first);
  }
}

class MessageCollectives {
 public:
  MessageCollectives(std::vector<int64_t> members, int64_t index, int tag, bool strict)
      : members_(std::move(members)),
        size_(std::ssize(members_)),
        index_(index),
        tag_(tag),
        strict_(strict) {}

  void run(GroupCall::Kind kind, const std::vector<Buffer>& tensors,
           const std::vector<GroupCall::Route>& routes) {
    if (kind == GroupCall::Kind::kExchange) {
      std::vector<Transfer> messages;
      for (size_t i = 0; i < tensors.size(); ++i)
        messages.push_back({tensors[i].bytes(), members_[routes[i].peer], routes[i].is_send});
      transfer(messages, tag_, strict_);
      return;
    }
    if (kind != GroupCall::Kind::kAllGather) reduce_scatter(tensors);
    if (kind != GroupCall::Kind::kReduceScatter) all_gather(tensors);
  }

 private:
  // The same segment of every rank's share of a tensor.
  struct Slice {
    Buffer tensor;
    Range range;
    int64_t inbox_bytes;  // where the terms for it start, within each rank's part of the inbox
  };

  Buffer share(const Buffer& tensor, int64_t member, Range within = {0, INT64_MAX}) const {
    const Range whole = even_share(tensor.count, size_, member);
    return tensor.part(
        {whole.first + within.first, std::clamp<int64_t>(whole.count - within.first, 0, within.count)});
  }

  // In rounds, so that what arrives is added while it is still in cache, and takes little memory.
  void reduce_scatter(const std::vector<Buffer>& tensors) {
    const int64_t round_bytes = round_up(std::max<int64_t>((4 << 20) / size_, 64 << 10), 8);
    inbox_.resize(round_bytes * size_);
    std::vector<Slice> round;
    int64_t filled_bytes = 0;
    for (const Buffer& tensor : tensors) {
      const auto width = static_cast<int64_t>(c10::elementSize(tensor.type));
      const int64_t longest = ceil_div(tensor.count, size_);
      for (int64_t first = 0; first < longest; first = round.back().range.end()) {
        if (filled_bytes == round_bytes) {
          reduce_round(std::exchange(round, {}), round_bytes);
          filled_bytes = 0;
        }
        round.push_back(
            {tensor, {first, std::min(longest - first, (round_bytes - filled_bytes) / width)}, filled_bytes});
        filled_bytes += round_up(round.back().range.count * width, 8);
      }
    }
    reduce_round(round, round_bytes);
  }

  void reduce_round(const std::vector<Slice>& round, int64_t round_bytes) {
    const auto arrival = [&](const Slice& slice, int64_t member) {
      return &inbox_[member * round_bytes + slice.inbox_bytes];
    };
    std::vector<Transfer> messages;
    for (const Slice& slice : round) {
      const size_t own_bytes = share(slice.tensor, index_, slice.range).bytes().size();
      for (int64_t ahead = 1; ahead < size_; ++ahead) {
        const int64_t member = (index_ + ahead) % size_;
        messages.push_back({{arrival(slice, member), own_bytes}, members_[member], false});
        messages.push_back({share(slice.tensor, member, slice.range).bytes(), members_[member], true});
      }
    }
    transfer(messages, tag_, strict_);
    note_progress();

    std::vector<const std::byte*> terms(size_);
    for (const Slice& slice : round) {
      const Buffer own = share(slice.tensor, index_, slice.range);
      for (int64_t member = 0; member < size_; ++member)
        terms[member] = member == index_ ? own.data : arrival(slice, member);
      if (strict_ && members_.front() > 0) std::ranges::reverse(terms);
      if (own.type == at::kFloat) {
        add_up<float>(terms, own);
      } else if (own.type == at::kDouble) {
        add_up<double>(terms, own);
      } else {
        TORCH_CHECK(own.type == at::kBFloat16);
        add_up<at::BFloat16, float>(terms, own);
      }
    }
  }

  void all_gather(const std::vector<Buffer>& tensors) const {
    std::vector<Transfer> messages;
    for (const Buffer& tensor : tensors) {
      for (int64_t ahead = 1; ahead < size_; ++ahead) {
        const int64_t member = (index_ + ahead) % size_;
        messages.push_back({share(tensor, member).bytes(), members_[member], false});
        messages.push_back({share(tensor, index_).bytes(), members_[member], true});
      }
    }
    transfer(messages, tag_, strict_);
  }

  std::vector<int64_t> members_;
  int64_t size_, index_;
  int tag_;
  bool strict_;
  std::vector<std::byte> inbox_;
};

class HostBackend : public Backend {
 public:
  explicit HostBackend(MessageCollectives collectives)
      : collectives_(std::move(collectives)), thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  std::function<void()> start(const GroupCall& call) override {
    std::vector<Buffer> tensors;
    for (const Tensor& tensor : call.tensors)
      tensors.push_back({static_cast<std::byte*>(tensor.data_ptr()), tensor.numel(), tensor.scalar_type()});
    std::packaged_task<void()> task(
        [this, kind = call.kind, tensors, routes = call.routes] { collectives_.run(kind, tensors, routes); });
    const std::shared_future<void> done = task.get_future();
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(task));
    changed_.notify_one();
    return [done] {
      const Waiting waiting;
      done.get();
    };
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !queue_.empty(); })) {
      std::packaged_task<void()> task = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  MessageCollectives collectives_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::packaged_task<void()>> queue_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Backend> host_backend(std::vector<int64_t> members, int64_t index, int tag, bool strict) {
  return std::make_unique<HostBackend>(MessageCollectives(std::move(members), index, tag, strict));
}

}  // namespace keel
