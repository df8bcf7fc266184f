// Checkpoints know no layout: they are boxes of whole tensors, each with a checksum, and a manifest.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "model/weights/weight_source.h"
#include "run/optimizer_states.h"

namespace keel {

// Of each part, a checkpoint stores this state, and those that the optimizer names.
inline constexpr const char* kWeightState = "weight";

struct PartBox {
  std::string part;
  Box box;
};

// Fills a span with the numbers of a piece, given by its index, from an offset on.
using PieceReader = std::function<void(size_t, int64_t, std::span<float>)>;

// Writes one rank's pieces of one state into `folder`, and reads them back from the disk to check them.
// Returns the file's entry for the manifest.
Json write_checkpoint_file(const Path& folder, const std::string& state, int64_t rank,
                           const std::vector<PartBox>& pieces, const PieceReader& read);
// `tokens` is how many have been trained on; `files` lists the entries of all ranks.
void write_checkpoint_manifest(const Path& folder, int64_t step, int64_t tokens, const Json& files,
                               const std::vector<int64_t>& skipped_steps = {});

class Checkpoint {
 public:
  // Reads the manifest. Like everything here, it refuses what is damaged.
  explicit Checkpoint(const Path& folder);

  int64_t step() const { return step_; }
  int64_t tokens() const { return tokens_; }
  const std::vector<int64_t>& skipped_steps() const { return skipped_steps_; }
  // That of the manifest, and so of everything.
  const std::string& checksum() const { return checksum_; }
  // Checks that it has the weights of all trained parts, and the states that `optimizer` names, if given.
  void check_complete(const ModelSpec& spec, const StateNames& optimizer = {}) const;
  // Reads one of `shares` equal shares of the files, and checks it against the checksums.
  void verify(int64_t share, int64_t shares) const;
  void verify_weights() const;
  std::unique_ptr<WeightSource> open(const std::string& state) const;

 private:
  struct Contents;

  std::shared_ptr<const Contents> contents_;
  int64_t step_ = 0;
  int64_t tokens_ = 0;
  std::vector<int64_t> skipped_steps_;
  std::string checksum_;
};

// Whether the manifest is readable and has a format that a later release introduced.
bool is_from_newer_release(const Path& folder);

}  // namespace keel
