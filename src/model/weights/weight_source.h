// Where a model's numbers come from. Any box of any part can be read, so a rank reads only its share.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/parameter_table.h"
#include "model/weights/safetensors.h"

namespace keel {

// Safe to read from several threads.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  // Fills `out` with the box, row after row.
  virtual void read(const Part& part, const Box& box, float* out) const = 0;
  std::vector<float> read_box(const Part& part, const Box& box) const;
};

using SharedWeights = std::shared_ptr<const WeightSource>;

// The source whose read() is that function.
std::unique_ptr<WeightSource> make_weights(std::function<void(const Part&, const Box&, float*)> read);

inline Box whole(const Part& part) { return {0, part.rows, 0, part.columns}; }
// How many of a part's rows to read at once: a few megabytes, or all that take one pass over a transposed
// matrix.
int64_t rows_at_once(const Part& part);
// Those rows of a part, in such boxes.
std::vector<Box> row_blocks(const Part& part, int64_t first_row, int64_t end_row);

// The safetensors files of a Hugging Face folder. Refuses files that do not hold exactly the model of `spec`.
std::unique_ptr<WeightSource> open_hub_weights(const Path& folder, const ModelSpec& spec);
// The type that the embedding is stored in there, or bf16 if they are quantized.
DType hub_weights_dtype(const Path& folder, const ModelSpec& spec);
StoredForm hub_weights_form(const Path& folder, const ModelSpec& spec);

// Some rows of a part, and the tensor that holds them.
struct StoredRows {
  Range rows;
  HubPlace place;
};
// Those among which `row` lies, in files of that form. They are all rows, unless experts are stored one by
// one.
StoredRows stored_rows(const Part& part, const StoredForm& form, int64_t row);

// Initial weights, each a function of the seed, its part's name and its index.
std::unique_ptr<WeightSource> random_weights(uint64_t seed);

// Tells two models apart by a few rows of every part, however their files are split.
std::string weights_fingerprint(const WeightSource& source, const ModelSpec& spec);

// Copies a dense matrix of `rows` by `columns` so that column c becomes the row at out + c * out_stride.
void transpose(const float* matrix, int64_t rows, int64_t columns, float* out, int64_t out_stride);

}  // namespace keel
