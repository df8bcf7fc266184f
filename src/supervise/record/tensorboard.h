// A run's metrics as TensorBoard's event files: a file for each start of the ranks, with each step once.
#pragma once

#include "base/file.h"
#include "base/json_fwd.h"

namespace keel {

// What cannot be written costs one warning, and the run goes on without it.
class TensorBoardLog {
 public:
  // Takes the steps from `first_redone` on out of the earlier files. A TensorBoard that has read them already
  // is told to forget them.
  TensorBoardLog(const Path& folder, int64_t first_redone);

  // A line of metrics.jsonl.
  void add_step(const Json& metrics);
  // An eval event.
  void add_validation(const Json& event);

 private:
  void append(int64_t step, std::string_view what);
  void give_up(const std::exception& error);

  Path path_;
  Descriptor file_;
};

}  // namespace keel
