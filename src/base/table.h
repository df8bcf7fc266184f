// Tables for people.
#pragma once

#include <string>
#include <vector>

namespace keel {

// The first row is the header. The first column is aligned left and the others right. No line end follows the
// last row.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace keel
