// The lists by which Slurm writes resources.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace keel {

// The entries that are GPUs. A comma within parentheses ends none.
std::vector<std::string_view> gpu_entries_in(std::string_view text);
// Of "gpu:h100:4(S:0-1),mps:0", "gres:gpu", "cpu=2,gres/gpu=4,gres/gpu:h100=4" and the like; at most 10^8.
int64_t gpus_in_tres(std::string_view text);
// The count of `name` in "cpu=2,node=1", or -1.
int64_t count_in_tres(std::string_view text, std::string_view name);

}  // namespace keel
