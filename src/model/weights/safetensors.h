// The safetensors format: eight bytes of length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "model/weights/box.h"
#include "model/weights/dtype.h"

namespace keel {

struct StoredTensor {
  std::string dtype;  // the header's code, which may be one that Keel cannot compute with
  std::vector<int64_t> shape;
  int64_t offset = 0;  // from the start of the file
  int64_t bytes = 0;
};

class SafetensorsFile {
 public:
  // Refuses a file that is truncated or whose header does not describe its bytes exactly. The header may have
  // up to 100 MB, as in the format's own reader.
  explicit SafetensorsFile(const Path& path);

  const InputFile& file() const { return file_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  // Gives up the open file, for a caller that needs no more of the header.
  InputFile release() && { return std::move(file_); }

 private:
  InputFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

// Reads a box of a file's floating-point tensor into rows that lie `out_stride` numbers apart. Safe from
// several threads.
void read_stored_box(const InputFile& file, const StoredTensor& tensor, const Box& box, float* out,
                     int64_t out_stride);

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
