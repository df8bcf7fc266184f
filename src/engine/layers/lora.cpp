#include "engine/layers/lora.h"

#include <ATen/ops/searchsorted.h>

#include "base/hash.h"
#include "model/adapter_table.h"

namespace keel {
namespace {

Tensor columns_of(const Tensor& x, Range range) { return x.narrow(1, range.first, range.count); }

}  // namespace

Lora::Lora(const LayerContext& context, const std::string& name)
    : device_(context.device), a_(context.parameters.weight(name + ".lora_a")) {
  if (!context.spec.adapter) return;
  const AdapterSpec& adapter = *context.spec.adapter;
  dropout_rate_ = adapter.dropout;
  int64_t ranks = 0;
  for (const LocalPart& local : context.parameters.local(name + ".weight").parts) {
    const LoraTarget* target = adapter.find(local.part.module());
    if (target == nullptr || local.part.hub.first_row > 0) continue;
    const Weight& b = context.parameters.weight(stem_of(local.part.name) + ".lora_b");
    targets_.push_back({b,
                        {ranks, target->rank},
                        {local.first_row, b.value.size(0)},
                        target->scale,
                        static_cast<uint32_t>(hash64(local.part.name))});
    ranks += target->rank;
    first_input_ = local.box.first_column;
  }
}

Tensor Lora::dropped(const Tensor& x, const Target& target, const Tensor& keys) const {
  // A mask goes by the column's place among all inputs, so a share is set where it lies among them.
  const Tensor wide = x.new_zeros({x.size(0), first_input_ + x.size(1)});
  const Tensor share = wide.slice(1, first_input_).copy_(x);
  device_.kernels().dropout_add(wide, {}, 1, {dropout_rate_, keys, target.dropout_site});
  return share;
}

Tensor Lora::narrow_input(const Tensor& x, const Tensor& keys) const {
  const Tensor narrow = x.new_empty({x.size(0), a_.value.size(0)});
  if (!keys.defined()) device_.matmul(narrow, x, a_.value.t(), false);
  for (const Target& target : targets_) {
    const Tensor own = columns_of(narrow, target.ranks);
    if (keys.defined())
      device_.matmul(own, dropped(x, target, keys), rows_of(a_.value, target.ranks).t(), false);
    own.mul_(target.scale);
  }
  return narrow;
}

Tensor Lora::narrow_gradient(const Tensor& gradient) const {
  const Tensor narrow = gradient.new_empty({gradient.size(0), a_.value.size(0)});
  for (const Target& target : targets_) {
    const Tensor own = columns_of(narrow, target.ranks);
    device_.matmul(own, columns_of(gradient, target.outputs), target.b.value, false);
    own.mul_(target.scale);
  }
  return narrow;
}

void Lora::add_forward(const Tensor& y, const Tensor& x, const Tensor& keys) const {
  if (empty()) return;
  const Tensor narrow = narrow_input(x, keys);
  for (const Target& target : targets_)
    device_.matmul(columns_of(y, target.outputs), columns_of(narrow, target.ranks), target.b.value.t(), true);
}

void Lora::add_backward_input(const Tensor& x_gradient, const Tensor& gradient, const Tensor& keys) const {
  if (empty()) return;
  const Tensor narrow = narrow_gradient(gradient);
  if (!keys.defined()) {
    device_.matmul(x_gradient, narrow, a_.value, true);
    return;
  }
  const Tensor term = x_gradient.new_empty(x_gradient.sizes());
  for (const Target& target : targets_) {
    device_.matmul(term, columns_of(narrow, target.ranks), rows_of(a_.value, target.ranks), false);
    x_gradient.add_(dropped(term, target, keys));
  }
}

void Lora::backward_weight(const Tensor& gradient, const Tensor& x, const Tensor& keys) const {
  if (empty()) return;
  const Tensor input = narrow_input(x, keys);
  const Tensor narrow = narrow_gradient(gradient);
  if (!keys.defined()) device_.matmul(a_.gradient, narrow.t(), x, true);
  for (const Target& target : targets_) {
    device_.matmul(target.b.gradient, columns_of(gradient, target.outputs).t(),
                   columns_of(input, target.ranks), true);
    if (!keys.defined()) continue;
    device_.matmul(rows_of(a_.gradient, target.ranks), columns_of(narrow, target.ranks).t(),
                   dropped(x, target, keys), true);
  }
}

TrainedTokens::TrainedTokens(const LayerContext& context, const std::string& name)
    : device_(context.device), weight_(context.parameters.weight(name + ".tokens")) {
  if (!context.spec.adapter || !weight_.value.defined()) return;
  const auto first = context.spec.adapter->tokens.begin() + context.share.tokens.first;
  rows_ = context.device.upload(std::vector(first, first + context.share.tokens.count)) -
          context.share.vocabulary.first;
}

void TrainedTokens::write_into(const Tensor& matrix) const {
  if (!empty()) matrix.index_copy_(0, rows_, weight_.value);
}

void TrainedTokens::backward_product(const Tensor& gradient, const Tensor& x) const {
  if (!empty()) device_.matmul(weight_.gradient, gradient.index_select(1, rows_).t(), x, true);
}

void TrainedTokens::backward_lookup(const Tensor& gradient, const Tensor& rows) const {
  if (empty()) return;
  const Tensor places = at::searchsorted(rows_, rows).clamp_max_(rows_.size(0) - 1);
  const Tensor is_frozen = rows_.index_select(0, places) != rows;
  weight_.gradient.index_add_(0, places, gradient.masked_fill(is_frozen.unsqueeze(1), 0));
}

}  // namespace keel
