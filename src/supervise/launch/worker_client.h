// What a supervisor can ask of its workers, in the order that it must ask.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/prepared_data.h"
#include "run/device_request.h"
#include "run/model_source.h"
#include "run/results.h"
#include "supervise/launch/ranks.h"

namespace keel {

struct Recipe;

struct SaveCost {
  double stalled_seconds = 0;    // for which a rank stood still, at the most
  double processor_seconds = 0;  // that a rank's writing took, likewise
};

class WorkerClient : public Ranks {
 public:
  // A single worker loads its libraries while the caller goes on.
  using Ranks::Ranks;

  // Each rank has its own threads and index, whatever `request` says. A device that all ranks lack is refused
  // as input, unless it `has_worked` before.
  const std::vector<DeviceFacts>& open_devices(DeviceRequest request, bool has_worked = false);
  const std::vector<DeviceFacts>& devices() const { return devices_; }
  // Forms the ranks' groups.
  void join(const ParallelRecipe& parallel, int64_t key_value_copies = 1);
  // `what` is "quick", "thorough", "known answer" or "collectives". Returns each rank's checks.
  std::vector<std::vector<Check>> check(const char* what, uint64_t seed = 0);
  // Blames the first rank that fails one, and its host.
  void insist_on(const char* what, uint64_t seed = 0);

  // For scoring and generating on one rank.
  void load_model(const ModelSource& source);

  // For scoring in place of the model that was trained: merged, and with the numbers of an export in `dtype`.
  void load_as_exported(const ModelSource& source, DType dtype);

  // With `resumes`, the source is a checkpoint whose optimizer state is read too.
  void start_training(const Recipe& recipe, const ModelSource& source, bool resumes, const PreparedData& data,
                      const RunRecord& record);
  StepResult take_step(const StepRequest& request);
  std::vector<uint64_t> replica_checksums();

  // Steps may go on meanwhile only if it is `in_background`.
  void start_saving(const Path& folder, bool in_background);
  bool has_saved();
  // Once it has: each rank's entries for the manifest, as text that is yet to be parsed.
  Json collect_save(SaveCost& cost);
  // What is wrong with a checkpoint's files; empty if nothing is. Each rank reads a share of them.
  std::string find_damage(const Path& checkpoint);

  // For drills: flips a bit of a "weight", of one "product", or with "device", of every product.
  void spoil(int64_t rank, const std::string& what, uint64_t seed);

  // Shows progress, and throws Stopped between batches if `should_stop` says so.
  SetScore score(const DocumentSet& set, int64_t seq_len, int64_t batch_tokens,
                 const std::function<bool()>& should_stop);

  void start_generating(const std::vector<TokenId>& prompt, const Sampling& sampling, uint64_t seed,
                        int64_t vocabulary);
  TokenId generate_next();

 private:
  std::vector<DeviceFacts> devices_;
};

}  // namespace keel
