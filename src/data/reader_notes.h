// What a user should hear about files that were tokenized, now or earlier.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/file_group.h"
#include "data/sidecar.h"

namespace keel {

// What the readers said of the groups' files, with only a count for the many that are alike; then a warning
// for each value of a split field that looks like another spelling of an earlier one.
std::vector<std::string> describe_reader_notes(std::span<const FileGroup> groups,
                                               std::span<const Sidecar> sidecars);

}  // namespace keel
