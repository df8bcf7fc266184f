// What a supervisor can ask of its workers, in the order that it must ask.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cluster/supervise/ranks.h"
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
    // As for Ranks. A single worker loads its libraries while the caller goes on.
  WorkerClient(int64_t count, const std::vector<Host>& hosts, int64_t threads) : ranks_(count, hosts, threads) {}

  const std::vector<RankFacts>& ranks() const { return ranks_.facts(); }
  // From now on the workers' output goes to the end of this file.
  void log_to(const Path& file);

  // Each rank has its own threads and index, whatever `request` says.
  DeviceFacts open_device(DeviceRequest request);
  // For scoring and generating on one rank.
  void load_model(const ModelSource& source);

  // With `resumes`, the source is a checkpoint whose optimizer state is read too.
  void start_training(const Recipe& recipe, const ModelSource& source, bool resumes, const PreparedData& data, int64_t micro_batch);
  StepResult take_step(int64_t step, bool traced);
  // Returns the files' entries for the manifest.
  Json save(const Path& folder);

  // Shows progress, and throws Stopped between batches if `should_stop` says so.
  SetScore score(const DocumentSet& set, int64_t seq_len, int64_t batch_tokens,
                 const std::function<bool()>& should_stop);

  void start_generating(const std::vector<TokenId>& prompt, const Sampling& sampling, uint64_t seed,
                        int64_t vocabulary);
  TokenId generate_next();

 private:
  // Asks all ranks the same, and returns the first one's answer.
 Json ask(const char* request, const Json& arguments);

 Ranks ranks_;
};

}  // namespace keel
