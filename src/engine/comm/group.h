// Collectives over some ranks, written to NCCL's rules: no tags, calls matched by their order, and results
// that are there only after wait(). One thread makes all calls, in an order that is consistent across groups.
// Tensors are contiguous.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/comm/step_timer.h"
#include "engine/kernels/kernels.h"

namespace keel {

// What a group is asked to do.
struct GroupCall {
  enum class Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kExchange };
  // In an exchange, each tensor has one.
  struct Route {
    int64_t peer;  // an index in the group
    bool is_send;
  };

  Kind kind;
  std::vector<Tensor> tensors;
  std::vector<Route> routes;
};

// Carries a group's calls out in order.
class Backend {
 public:
  virtual ~Backend() = default;
  // Returns what waits for the call. The caller keeps the tensors alive until then.
  virtual std::function<void()> start(const GroupCall& call) = 0;
};

// Makes the back ends of a rank's groups, and must outlive them.
class Connector {
 public:
  virtual ~Connector() = default;
  // Every rank calls it equally often. `members` are ranks, of which this one is number `index`. A rank that
  // has no group this time passes none, and gets null.
  virtual std::unique_ptr<Backend> connect(const std::vector<int64_t>& members, int64_t index) = 0;
};

// A call in flight, which holds its tensors. Until wait(), they must not be changed, nor its outputs read.
class [[nodiscard]] Handle {
 public:
  Handle() = default;
  Handle(Handle&&) = default;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle();

  // Does nothing the second time.
  void wait();

 private:
  friend class Group;
  struct Flight {
    GroupCall call;
    std::function<void()> finish;
    StepTimer& timer;
    Wait reason;
  };
  std::unique_ptr<Flight> flight_;
};

class Group {
 public:
  // A group of one, which does nothing.
  Group() = default;
  // Time spent waiting is put down to `reason`.
  Group(int64_t size, int64_t index, std::unique_ptr<Backend> backend, StepTimer& timer, Wait reason);

  int64_t size() const { return size_; }
  int64_t index() const { return index_; }
  // This rank's share of a tensor's rows, whose number the group's size must divide.
  Tensor share(const Tensor& whole) const;

  // Sums in place. Every rank gets the same bits.
  Handle all_reduce(std::vector<Tensor> tensors) const;
  // The same at once, and in the order of the members, so that other groups with the same terms get the same
  // bits too. A library's order depends on where the ranks are. The tensors are flat, and of one type.
  void sum_in_order(const std::vector<Tensor>& tensors) const;
  // Leaves the sums in this rank's share of each, and nothing of use in the rest.
  Handle reduce_scatter(std::vector<Tensor> tensors) const;
  // Fills each from every rank's share of it.
  Handle all_gather(std::vector<Tensor> tensors) const;
  // Sends `input`'s rows in order, input_rows[i] of them to member i, and fills `output` in order, with
  // output_rows[i] from member i. Any count may be 0.
  Handle all_to_all(const Tensor& output, const Tensor& input, const std::vector<int64_t>& output_rows,
                    const std::vector<int64_t>& input_rows) const;
  // Sends and receives all at once, since neighbours send to each other.
  Handle exchange(std::vector<Tensor> tensors, std::vector<GroupCall::Route> routes) const;

 private:
  Handle start(GroupCall call) const;

  int64_t size_ = 1;
  int64_t index_ = 0;
  std::unique_ptr<Backend> backend_;
  StepTimer* timer_ = nullptr;
  Wait reason_ = Wait::kData;
};

}  // namespace keel
