// The counts and lists by which Slurm writes resources.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace keel {

// A whole number; "2K" is 2,048.
std::optional<int64_t> parse_count(std::string_view text);
// The entries that are GPUs. A comma within parentheses ends none.
std::vector<std::string_view> gpu_entries_in(std::string_view text);
// Of "gpu:h100:4(S:0-1),mps:0", "gres:gpu", "cpu=2,gres/gpu=4,gres/gpu:h100=4" and the like; at most 10^8.
int64_t gpus_in_tres(std::string_view text);
// The count of `name` in "cpu=2,node=1", or -1.
int64_t count_in_tres(std::string_view text, std::string_view name);

}  // namespace keel
