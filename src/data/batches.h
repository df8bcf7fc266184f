// The sequences that a run is fed, each found from its number alone.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "data/data_position.h"
#include "data/prepared_data.h"
#include "data/sequence.h"

namespace keel {

// Immutable, cheap to copy and safe to share between threads.
class Batches {
 public:
  // The run goes on from `earlier`, as plan_mixture says.
  Batches(const DataRequest& request, const PreparedData& data, const DataPosition& earlier = {});

  // The length of the run, from the recipe's steps, epochs or tokens.
  int64_t steps() const;
  // Sequence number `index` of the run; step s is fed global_batch of them from (s - 1) * global_batch.
  // A run that is given in epochs fills its last step with sequences of no tokens.
  Sequence sequence(int64_t index) const;
  // The name of the training set that it comes from; empty for such a filler.
  std::string source(int64_t index) const;
  // Each training set's part of the sequences, from 0 to 1.
  std::map<std::string, double> shares() const;
  // Each source's tokens, share and epochs, for people: as cells under a header, and printed.
  std::vector<std::vector<std::string>> mixture_rows() const;
  std::string mixture_table() const;

 private:
  struct Plan;
  std::shared_ptr<const Plan> plan_;
};

}  // namespace keel
