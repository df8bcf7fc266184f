// A rectangle of a matrix. A vector is one column.
#pragma once

#include <cstdint>

namespace keel {

struct Box {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;

  int64_t size() const { return rows * columns; }
  bool operator==(const Box&) const = default;
};

}  // namespace keel
