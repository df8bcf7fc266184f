#include "engine/layers/dispatch.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include <numeric>

namespace keel {
namespace {

// Its input is freed as soon as it has been sent.
AsyncTensor exchange_rows(const Group& group, Tensor rows, const std::vector<int64_t>& received,
                          const std::vector<int64_t>& sent) {
  if (group.size() == 1) return {Handle(), std::move(rows)};
  std::vector<int64_t> sizes = rows.sizes().vec();
  sizes[0] = std::reduce(received.begin(), received.end());
  const Tensor result = rows.new_empty(sizes);
  return {group.all_to_all(result, std::exchange(rows, {}), received, sent), result};
}

}  // namespace

ExpertSlots::ExpertSlots(const ExpertsSpec& spec, const LayerContext& context) {
  std::vector<int64_t> slots(spec.count, -1);
  int64_t next = 0;
  TensorRank member = tensor_rank(context.groups.mesh);
  for (member.expert_index = 0; member.expert_index < member.expert_size; ++member.expert_index) {
    const Range own = member.share(spec.stacked());
    of_member.push_back({next, own.count});
    for (int64_t expert = own.first; expert < own.end(); ++expert) slots[expert] = next++;
  }
  std::ranges::replace(slots, -1, next);
  of_expert = context.device.upload(slots);
}

Dispatch::Dispatch(const Tensor& experts, const ExpertSlots& slots, const Device& device, const Group& group)
    : kernels_(&device.kernels()), group_(&group) {
  const auto [sorted, order] =
      slots.of_expert.index_select(0, experts.flatten()).sort(/*stable=*/std::optional(true), 0);
  const int64_t slot_count = slots.of_member.back().end();
  const Tensor counts = experts.new_empty({group.size(), slot_count}, at::kDouble);
  counts[group.index()].copy_(at::searchsorted(sorted, at::arange(slot_count + 1, sorted.options())).diff());
  group.all_gather({counts}).wait();
  plan_exchange(device.read(counts), slots, device);
  choices_ = order.narrow(0, 0, std::reduce(sent_.begin(), sent_.end())).clone();
  tokens_ = choices_.div(experts.size(1), "floor");
  places_ = experts.new_full(experts.sizes(), -1);
  places_.view(-1).index_copy_(0, choices_, at::arange(choices_.size(0), choices_.options()));
}

void Dispatch::plan_exchange(const Tensor& counts, const ExpertSlots& slots, const Device& device) {
  const auto sum = [&, numbers = counts.const_data_ptr<double>()](int64_t sender, Range some) {
    const double* first = numbers + sender * counts.size(1) + some.first;
    return static_cast<int64_t>(std::reduce(first, first + some.count));
  };
  const Range own = slots.of_member[group_->index()];
  std::vector<int64_t> next_row;  // of each sender, as the rows arrive
  for (int64_t member = 0; member < group_->size(); ++member) {
    next_row.push_back(std::reduce(received_.begin(), received_.end()));
    sent_.push_back(sum(group_->index(), slots.of_member[member]));
    received_.push_back(sum(member, own));
  }
  std::vector<int64_t> by_expert;
  for (int64_t slot = own.first; slot < own.end(); ++slot) {
    offsets_.push_back(offsets_.back());
    for (int64_t member = 0; member < group_->size(); ++member) {
      const int64_t rows = sum(member, {slot, 1});
      offsets_.back() += rows;
      for (int64_t i = 0; i < rows && group_->size() > 1; ++i) by_expert.push_back(next_row[member]++);
    }
  }
  if (group_->size() == 1) return;
  std::vector<int64_t> by_sender(by_expert.size());
  for (int64_t row = 0; row < std::ssize(by_expert); ++row) by_sender[by_expert[row]] = row;
  by_expert_ = device.upload(by_expert);
  by_sender_ = device.upload(by_sender);
}

AsyncTensor Dispatch::start_sending(Tensor rows) const {
  return exchange_rows(*group_, std::move(rows), received_, sent_);
}

Tensor Dispatch::arrive(AsyncTensor sending) const {
  return group_->size() == 1 ? sending.wait() : sending.wait().index_select(0, by_expert_);
}

std::pair<Tensor, Tensor> Dispatch::send(const Tensor& x, const Tensor& of_choices) const {
  AsyncTensor numbers = start_sending(of_choices.flatten().index_select(0, choices_));
  Tensor rows = send(x);
  return {std::move(rows), arrive(std::move(numbers))};
}

AsyncTensor Dispatch::start_returning(Tensor rows) const {
  if (group_->size() > 1) rows = rows.index_select(0, by_sender_);
  return exchange_rows(*group_, std::move(rows), sent_, received_);
}

Tensor Dispatch::collect(Tensor rows) const {
  return kernels_->sum_rows(start_returning(std::move(rows)).wait(), places_);
}

Tensor Dispatch::collect_choices(AsyncTensor returning) const {
  const Tensor rows = returning.wait();
  return rows.new_zeros({places_.numel()}).index_copy_(0, choices_, rows).view(places_.sizes());
}

}  // namespace keel
