// Checkpoints know no layout: they are boxes of whole tensors, each with a checksum, and a manifest.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/base/json_fwd.h"
#include "core/weights/weight_source.h"

namespace keel {

// What is stored of each part: its numbers, and the optimizer's named state.
inline constexpr const char* kWeightState = "weight";
inline constexpr std::array<const char*, 3> kCheckpointStates = {kWeightState, "moment1", "moment2"};

struct Piece {
  std::string part;
  Box box;
};

// Writes one rank's pieces of one state into `folder`. `numbers(i)` gives those of piece i, valid until the
// next call. Returns the file's entry for the manifest.
Json write_checkpoint_file(const Path& folder, const std::string& state, int64_t rank,
                           const std::vector<Piece>& pieces,
                           const std::function<const float*(size_t)>& numbers);
// `tokens` is how many have been trained on; `files` lists the entries of all ranks.
void write_checkpoint_manifest(const Path& folder, int64_t step, int64_t tokens, const Json& files);

class Checkpoint {
 public:
  // Reads the manifest. Like everything here, it refuses what is damaged.
  explicit Checkpoint(const Path& folder);

  int64_t step() const { return step_; }
  int64_t tokens() const { return tokens_; }
  // Reads all of a state, and checks it against the checksums and the model's parts.
  void verify(const std::string& state, const ModelSpec& spec) const;
  std::unique_ptr<WeightSource> open(const std::string& state) const;

  struct Contents;

 private:
  std::shared_ptr<const Contents> contents_;
  int64_t step_ = 0;
  int64_t tokens_ = 0;
};

// Whether the manifest is readable and has a format that a later release introduced.
bool is_from_newer_release(const Path& folder);

}  // namespace keel
