#include "model/block.h"

namespace keel {
namespace {

std::string sublayer_name(const SublayerSpec& sublayer) {
  return std::visit([](const auto& spec) { return spec.kName; }, sublayer);
}

}  // namespace

std::string BranchSpec::pre_norm_name() const { return sublayer_name(sublayer) + "_norm"; }

std::string BranchSpec::post_norm_name() const { return sublayer_name(sublayer) + "_post_norm"; }

void BranchSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  if (pre_norm) list.add_norm(pre_norm_name(), *pre_norm, {hidden_size});
  std::visit([&](const auto& spec) { spec.add_parameters(hidden_size, list); }, sublayer);
  if (post_norm) list.add_norm(post_norm_name(), *post_norm, {hidden_size});
}

SublayerCost BranchSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  return std::visit([&](const auto& spec) { return spec.cost(hidden_size, rank); }, sublayer);
}

std::vector<const BranchSpec*> BlockSpec::branches() const {
  if (last) return {&mixer, &feed_forward, &*last};
  return {&mixer, &feed_forward};
}

void BlockSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  for (const BranchSpec* branch : branches()) branch->add_parameters(hidden_size, list);
  if (scale_tensor.empty()) return;
  Part& scale = list.add_vector("scale", {{"scale", scale_tensor, {1}}}).parts[0];
  scale.init_mean = 1;
  scale.is_buffer = true;
}

}  // namespace keel
