// Writes one rank's files of a checkpoint from a thread of its own.
//
// The state changes only in the optimizer's update. So on the CPU the thread reads the state itself, and only
// what it has not reached by the next update is copied. An accelerator copies all of it to pinned memory, on
// a stream of its own, during the next step's passes.
#pragma once

#include <c10/core/Event.h>

#include <future>
#include <mutex>

#include "engine/kernels/kernels.h"
#include "run/checkpoint.h"

namespace keel {

class Saver {
 public:
  struct Outcome {
    std::string files;           // their entries for the manifest, as a JSON array
    double stalled_seconds = 0;  // that let_go took
    double processor_seconds = 0;
  };

  // `numbers` has those of each piece for one of kCheckpointStates after the other. Unless it is
  // `in_background`, they must not change until the outcome is there, and nothing is copied.
  Saver(Path folder, int64_t rank, std::vector<Piece> pieces, std::vector<Tensor> numbers, at::Device place,
        bool in_background);

  // After this the numbers may change.
  void let_go();
  // Empty while it is still writing. Throws what went wrong.
  std::optional<Outcome> outcome() const;

 private:
  void start_copying();
  Outcome write(const Path& folder, int64_t rank, const std::vector<Piece>& pieces);
  void read(size_t index, int64_t first, std::span<float> out);

  at::Device place_;
  std::mutex mutex_;
  std::vector<Tensor> numbers_;  // undefined once written
  std::optional<c10::Event> copied_;
  bool is_holding_;
  double stalled_seconds_ = 0;
  std::shared_future<Outcome> written_;
};

}  // namespace keel
