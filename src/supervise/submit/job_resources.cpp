#include "supervise/submit/job_resources.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/subprocess.h"
#include "base/system.h"
#include "base/units.h"
#include "scheduler/batch_script.h"
#include "supervise/machine_fit.h"

namespace keel {
namespace {

// One each to launch kernels, for NCCL's proxy, to pack batches and to write checkpoints.
constexpr int64_t kCpusPerGpu = 4;
// The CUDA context, the libraries' code and NCCL's buffers. It is an assumption.
constexpr int64_t kAcceleratorHostBytes = int64_t{4} << 30;
// With the launcher and the ranks' parents. The export comes after training, and holds less than a rank.
constexpr int64_t kSupervisorBytes = int64_t{512} << 20;

// The key by which the job asks for GPUs; empty if it does not.
std::string gpu_key(const Recipe& recipe, const Scheduler& scheduler) {
  if (recipe.job.gpus_per_node > 0) return "job.gpus_per_node";
  return scheduler.read_options(recipe.job.options).gpus ? "job.options" : "";
}

// The key that puts the job on accelerators; empty if none does.
std::string accelerator_key(const Recipe& recipe, const Scheduler& scheduler) {
  const std::string key = gpu_key(recipe, scheduler);
  return key.empty() && recipe.train.device != "auto" && recipe.train.device != "cpu" ? "train.device" : key;
}

// Any node may get the fullest ranks, as when it takes another's place.
int64_t node_memory_bytes(const Recipe& recipe, int64_t ranks_per_node, bool on_accelerator) {
  TrainingPlan plan{.recipe = recipe};
  plan.spec = training_spec(open_recipe_model(recipe, ModelFiles::kConfig));
  plan.device.is_cpu = !on_accelerator;
  plan.recipe.train.precision = resolved(recipe.train.precision, on_accelerator);
  fit_memory(plan, {}, {});
  // Loading a tensor holds it as it is stored, and in fp32.
  int64_t loading_bytes = 0;
  for (const Part& part : all_parts(plan.spec))
    loading_bytes = std::max(loading_bytes, 2 * part.rows * part.columns * dtype_bytes(DType::kFloat32));
  // The copy of its state that a rank saves from. Pinned memory comes in powers of two.
  const int64_t saving_bytes = plan.checkpoint_bytes() / std::ssize(plan.memory) * (on_accelerator ? 2 : 1);
  const int64_t rank_bytes =
      (on_accelerator ? kAcceleratorHostBytes : plan.memory_bytes) + std::max(loading_bytes, saving_bytes);
  const int64_t bytes = ranks_per_node * rank_bytes + kSupervisorBytes;
  return round_up(bytes + bytes / 10, int64_t{1} << (bytes > int64_t{8} << 30 ? 30 : 28));
}

}  // namespace

JobRequest settle_request(const Recipe& recipe, const Scheduler& scheduler, bool is_dry_run) {
  JobRequest request = request_for(recipe.job, Mesh(recipe.parallel), recipe.out, recipe.places);
  JobRecipe& job = request.job;
  if (const std::string key = gpu_key(recipe, scheduler); !key.empty() && recipe.train.device == "cpu") {
    refuse(R"({}: train.device = "cpu" would leave idle the GPUs that {} asks for; remove one of the two)",
           recipe.place("train.device"), key);
  }
  const OwnRequests own = scheduler.read_options(job.options);
  const auto refuse_twice = [&](const char* key) {
    refuse("{}: job.options asks for the same as {}; remove one of the two", recipe.place(key), key);
  };
  if (own.cpus && job.cpus_per_gpu) refuse_twice("job.cpus_per_gpu");
  if (own.memory && job.memory_bytes > 0) refuse_twice("job.memory");

  const bool on_accelerator = !accelerator_key(recipe, scheduler).empty();
  if (!own.cpus && !job.cpus_per_gpu) {
    job.cpus_per_gpu = recipe.train.threads;
    if (on_accelerator) job.cpus_per_gpu = std::max(recipe.train.threads.value_or(0), kCpusPerGpu);
  }
  if (job.memory_bytes == 0) {
    job.memory_bytes.reset();
  } else if (!own.memory && !job.memory_bytes) {
    try {
      job.memory_bytes = node_memory_bytes(recipe, request.ranks_per_node, on_accelerator);
    } catch (const std::runtime_error& error) {
      if (!is_dry_run || exit_status(error) == kExitStopped) throw;
      warn("this script lacks the request for memory, which depends on the model: {}", error.what());
    }
  }
  return request;
}

void check_build(const Recipe& recipe, const Scheduler& scheduler) {
  const Path worker = program_folder() / "keel-worker";
  if (!fs::exists(worker))
    refuse("{} is missing, so this Keel cannot train; submit with one that was built with LibTorch", worker);
  const std::string key = accelerator_key(recipe, scheduler);
  // A worker that does not run here may still do so on the nodes, which have the drivers.
  if (!key.empty() &&
      run_command({worker, "--version"}, 120).output.find("Accelerator: none") != std::string::npos) {
    refuse(
        "{}: {} asks for GPUs, and this Keel was built for the CPU alone; run `./run build cuda` and submit "
        "with build-cuda/keel, or remove that key",
        recipe.place(key), key);
  }
}

}  // namespace keel
