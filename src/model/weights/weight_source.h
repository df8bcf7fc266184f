// Where a model's numbers come from. Any box of any part can be read, so a rank reads only its share.
#pragma once

#include <memory>
#include <string>

#include "model/parameter_table.h"
#include "model/weights/safetensors.h"

namespace keel {

// Safe to read from several threads.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  // Fills `out` with the box, row after row.
  virtual void read(const Part& part, const Box& box, float* out) const = 0;
};

inline Box whole(const Part& part) { return {0, part.rows, 0, part.columns}; }

// The safetensors files of a Hugging Face folder. Refuses files that do not hold exactly the model of `spec`.
std::unique_ptr<WeightSource> open_hub_weights(const Path& folder, const ModelSpec& spec);
// The type that the embedding is stored in there.
DType hub_weights_dtype(const Path& folder, const ModelSpec& spec);

// Initial weights, each a function of the seed, its part's name and its index.
std::unique_ptr<WeightSource> random_weights(uint64_t seed);

// Tells two models apart by a few rows of every part, however their files are split.
std::string weights_fingerprint(const WeightSource& source, const ModelSpec& spec);

// Copies a dense matrix of `rows` by `columns` so that column c becomes the row at out + c * out_stride.
void transpose(const float* matrix, int64_t rows, int64_t columns, float* out, int64_t out_stride);

}  // namespace keel
