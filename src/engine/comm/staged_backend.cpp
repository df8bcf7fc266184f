#include "engine/comm/staged_backend.h"

#include "base/error.h"

namespace keel {
namespace {

Tensor bytes_of(const Tensor& tensor) { return tensor.view(-1).view(at::kByte); }

class StagedBackend : public Backend {
 public:
  StagedBackend(std::unique_ptr<Backend> inner, int64_t size, int64_t index, bool strict)
      : inner_(std::move(inner)), size_(size), index_(index), strict_(strict) {}

  std::function<void()> start(const GroupCall& call) override {
    GroupCall staged = call;
    for (Tensor& tensor : staged.tensors) tensor = tensor.to(at::kCPU, tensor.scalar_type(), false, true);
    std::function<void()> finish = inner_->start(staged);
    std::vector<Tensor> as_left;
    if (strict_) {
      std::exchange(finish, [] {})();
      for (size_t i = 0; i < call.tensors.size(); ++i) {
        poison_outputs(call, i, staged.tensors[i]);
        as_left.push_back(call.tensors[i].clone());
      }
    }
    return [=] {
      finish();
      for (size_t i = 0; i < call.tensors.size(); ++i) {
        if (!as_left.empty() && !bytes_of(as_left[i]).equal(bytes_of(call.tensors[i])))
          fail("a tensor was changed while a collective held it");
        if (!is_sent(call, i)) call.tensors[i].copy_(staged.tensors[i]);
      }
    };
  }

 private:
  static bool is_sent(const GroupCall& call, size_t i) {
    return call.kind == GroupCall::Kind::kExchange && call.routes[i].is_send;
  }

  void poison_outputs(const GroupCall& call, size_t i, const Tensor& result) const {
    if (call.kind == GroupCall::Kind::kAllGather) poison_others_shares(call.tensors[i]);
    if (call.kind == GroupCall::Kind::kReduceScatter) poison_others_shares(result);
    if (call.kind != GroupCall::Kind::kAllGather && !is_sent(call, i)) call.tensors[i].fill_(NAN);
  }

  void poison_others_shares(const Tensor& tensor) const {
    const Tensor shares = tensor.view({size_, tensor.numel() / size_});
    shares.slice(0, 0, index_).fill_(NAN);
    shares.slice(0, index_ + 1).fill_(NAN);
  }

  std::unique_ptr<Backend> inner_;
  int64_t size_, index_;
  bool strict_;
};

}  // namespace

std::unique_ptr<Backend> staged_backend(std::unique_ptr<Backend> inner, int64_t size, int64_t index,
                                        bool strict) {
  return std::make_unique<StagedBackend>(std::move(inner), size, index, strict);
}

}  // namespace keel
