#include "cluster/supervise/machine_fit.h"

#include <algorithm>
#include <map>

#include "cluster/supervise/model_checks.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/layout/schedule.h"

namespace keel {
namespace {

// The data axis's ranks differ in nothing, and the tensor axis's only in the rounding of their shares.
std::vector<MemoryLedger> ledgers(const TrainingPlan& plan, int64_t micro_batch, Recompute recompute) {
  const Recipe& recipe = plan.recipe;
  const Mesh mesh(recipe.parallel);
  const Workload workload{recipe.train.precision, recompute, micro_batch * recipe.data.seq_len,
                          count_micro_batches(mesh, recipe.train.global_batch, micro_batch), recipe.train.dropout > 0,
                          recipe.data.isolate_documents};
  std::vector<MemoryLedger> result;
  for (int64_t rank = 0; rank < mesh.ranks(); ++rank) {
    const Mesh own(recipe.parallel, rank);
    result.push_back(own.index(Axis::kData) == 0 ? training_memory(plan.spec, own, workload) : result[rank - mesh.stride(Axis::kData)]);
  }
  return result;
}

// Of the host that is shortest of memory.
struct HostNeed {
  std::string host;
  int64_t state_bytes = 0;
  int64_t total_bytes = 0;
  int64_t available_bytes = 0;

  bool fits() const { return total_bytes <= available_bytes; }
};

HostNeed tightest_host(const std::vector<MemoryLedger>& memory, const std::vector<RankFacts>& ranks) {
  std::map<std::string, HostNeed> hosts;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    HostNeed& need = hosts[ranks[rank].host];
    need = {ranks[rank].host, need.state_bytes + memory[rank].state_bytes,
            need.total_bytes + memory[rank].total_bytes() + kWorkerOverheadBytes, std::max(need.available_bytes, ranks[rank].memory_bytes)};
  }
  const auto tightest = std::ranges::max_element(hosts, {}, [](const auto& host) { return host.second.total_bytes - host.second.available_bytes; });
  return hosts.empty() ? HostNeed() : tightest->second;
}

int64_t default_micro_batch(const TrainingPlan& plan, int64_t sequences) {
  // More tokens than this make the products no faster.
  const int64_t ample = (plan.device.is_cpu ? 2048 : 8192) / plan.recipe.data.seq_len;
  // A pipeline needs several micro-batches a rank to keep its bubble small.
  const int64_t stages = plan.recipe.parallel.pipeline;
  const int64_t largest = std::max<int64_t>(std::min(ample, stages > 1 ? sequences / (4 * stages) : sequences), 1);
  return ceil_div(sequences, ceil_div(sequences, largest));
}

}  // namespace

void fit_memory(TrainingPlan& plan, const std::vector<RankFacts>& ranks) {
  const TrainRecipe& train = plan.recipe.train;
  const auto need = [&](int64_t micro_batch, Recompute recompute) { return tightest_host(ledgers(plan, micro_batch, recompute), ranks); };
  const auto largest_fitting = [&](int64_t micro_batch) {
    while (micro_batch > 1 && !need(micro_batch, train.recompute).fits()) micro_batch = ceil_div(micro_batch, 2);
    return micro_batch;
  };

  const int64_t sequences = ceil_div(train.global_batch, plan.recipe.parallel.data);
  int64_t& micro_batch = plan.record.micro_batch;
  if (micro_batch == 0) micro_batch = default_micro_batch(plan, sequences);
  micro_batch = train.micro_batch ? std::min(*train.micro_batch, sequences) : largest_fitting(micro_batch);
  plan.memory = ledgers(plan, micro_batch, train.recompute);
  const HostNeed host = tightest_host(plan.memory, ranks);
  if (host.fits()) return;

  std::string cure = "use a smaller model, or spread it over more hosts with [parallel]";
  if (host.state_bytes + kWorkerOverheadBytes < host.available_bytes) cure = "lower data.seq_len";
  if (need(1, Recompute::kFull).fits()) cure = "set train.recompute = \"full\" and train.micro_batch = 1";
  if (need(1, train.recompute).fits()) cure = fmt::format("set train.micro_batch = {}", largest_fitting(micro_batch));
  refuse("{}: training needs {} of memory on {} ({} for weights, gradients and optimizer state), and {} is available; {}",
         plan.recipe.file.filename(), format_bytes(host.total_bytes), host.host, format_bytes(host.state_bytes),
         format_bytes(host.available_bytes), cure);
}

void fit_disk(TrainingPlan& plan) {
  const CheckpointRecipe& policy = plan.recipe.checkpoint;
  const int64_t saves =
      policy.every_steps ? ceil_div(plan.record.steps, *policy.every_steps) : plan.record.steps;
  // The oldest goes only once the new one is whole.
  const int64_t checkpoints = std::min(saves, policy.keep + 1);
  const int64_t final_bytes = count_parameters(plan.spec) * dtype_bytes(plan.export_dtype);
  plan.disk_bytes = std::max(checkpoints * plan.checkpoint_bytes(),
                             std::min(saves, policy.keep) * plan.checkpoint_bytes() + final_bytes);

  const RunFolder run(plan.recipe.out);
  const std::vector<int64_t> saved = run.checkpoint_steps();
  const bool is_trained = !saved.empty() && saved.back() == plan.record.steps;
  const int64_t needed =
      is_trained ? final_bytes : plan.disk_bytes - std::ssize(saved) * plan.checkpoint_bytes();
  if (const int64_t free = free_disk_bytes(run.path()); needed > free) {
    refuse(
        "{}: the run needs {} more of disk space ({} checkpoints of {}, and the final model), and {} has {} "
        "free; "
        "lower checkpoint.keep, make room, or set `out` to a folder elsewhere",
        plan.recipe.place("out"), format_bytes(needed), checkpoints, format_bytes(plan.checkpoint_bytes()),
        run.path(), format_bytes(free));
  }
}

}  // namespace keel
