// The lists by which Slurm writes resources and the tasks of an array.
#pragma once

#include "cluster/observe/words.h"

namespace keel::observe {

// The entries that are GPUs. A comma within parentheses ends none.
Words gpu_entries_in(std::string_view text);
// "gpu:h100:4(S:0-1),mps:0", "gres:gpu", "cpu=2,gres/gpu=4,gres/gpu:h100=4" and the like.
int64_t gpus_in(std::string_view text);
// "1-9:2,20%4"
int64_t tasks_in(std::string_view text);

}  // namespace keel::observe
