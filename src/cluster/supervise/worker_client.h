// What a supervisor can ask of its worker, in the order that it must ask.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cluster/supervise/worker_process.h"
#include "core/data/prepared_data.h"
#include "core/run/device_request.h"
#include "core/run/model_source.h"
#include "core/run/results.h"

namespace keel {

struct DeviceFacts {
  std::string description;
  bool is_cpu = true;
};

class WorkerClient {
 public:
  pid_t pid() const { return process_.pid(); }
  // From now on the worker's output goes to the end of this file.
  void log_to(const Path& file);

  DeviceFacts open_device(const DeviceRequest& request);
  // A model that is to be trained has a `recompute` policy.
  void load_model(const ModelSource& source, std::optional<Recompute> recompute = {});

  void start_training(const Recipe& recipe, const PreparedData& data, int64_t micro_batch,
                      const std::optional<Path>& checkpoint);
  StepResult take_step(int64_t step);
  // Returns the files' entries for the manifest.
  Json save(const Path& folder);

  // Shows progress, and throws Stopped between batches if `should_stop` says so.
  SetScore score(const DocumentSet& set, int64_t seq_len, int64_t batch_tokens,
                 const std::function<bool()>& should_stop);

  void start_generating(const std::vector<TokenId>& prompt, const Sampling& sampling, uint64_t seed,
                        int64_t vocabulary);
  TokenId generate_next();

 private:
  WorkerProcess process_;
};

}  // namespace keel
