// The safetensors format: eight bytes of length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "model/weights/dtype.h"

namespace keel {

struct StoredTensor {
  std::string dtype;  // the header's code, which may be one that Keel cannot compute with
  std::vector<int64_t> shape;
  int64_t offset = 0;  // from the start of the file
  int64_t bytes = 0;
};

// A rectangle of a matrix. A vector is one column.
struct Box {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;

  int64_t size() const { return rows * columns; }
  bool operator==(const Box&) const = default;
};

class SafetensorsFile {
 public:
  // Refuses a file that is truncated or whose header does not describe its bytes exactly. The header may have
  // up to 100 MB, as in the format's own reader.
  explicit SafetensorsFile(const Path& path);

  const InputFile& file() const { return file_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  // Reads a box of one of its floating-point tensors into rows that lie `out_stride` numbers apart. Safe from
  // several threads.
  void read(const StoredTensor& tensor, const Box& box, float* out, int64_t out_stride) const;

 private:
  InputFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

struct TensorHeading {
  std::string name;
  std::vector<int64_t> shape;
  std::string dtype;  // as in StoredTensor
  int64_t bytes = 0;
};

TensorHeading tensor_heading(std::string name, const std::vector<int64_t>& shape, DType dtype);

// All that comes before the tensors' bytes, which must follow in the same order.
std::string safetensors_header(const std::vector<TensorHeading>& tensors);

// "[576, 1536]".
std::string format_shape(const std::vector<int64_t>& shape);
int64_t shape_size(const std::vector<int64_t>& shape);

}  // namespace keel
