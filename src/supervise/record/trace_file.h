// What every rank did in some steps, in the Trace Event format that Perfetto opens.
#pragma once

#include "base/json.h"
#include "run/results.h"

namespace keel {

class TraceFile {
 public:
  // Takes the next `steps` steps.
  TraceFile(Path path, int64_t steps) : path_(std::move(path)), steps_left_(steps) {}

  int64_t steps_left() const { return steps_left_; }
  // Writes the file anew, whole.
  void add(int64_t step, const StepResult& result);

 private:
  Path path_;
  int64_t steps_left_;
  double origin_seconds_ = 0;
  Json events_ = Json::array();
};

}  // namespace keel
