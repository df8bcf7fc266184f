// The ways in which the files of one mixture of experts may differ. All are false for the tensors as
// transformers 5 holds them in memory.
#pragma once

namespace keel {

struct StoredForm {
  bool separate_experts = false;    // each has its own tensors
  bool transposed_experts = false;  // their stacks are turned the other way
  bool older_names = false;
};

}  // namespace keel
