// A tensor of a Hugging Face folder, which is widened as it is read if it is stored in fp8 or MXFP4.
#pragma once

#include <memory>

#include "model/model_spec.h"
#include "model/weights/safetensors.h"

namespace keel {

struct HubTensor {
  struct Bytes {
    std::shared_ptr<const SafetensorsFile> file;  // null for none
    StoredTensor stored;
  };

  std::string name;            // as stored; for MXFP4, without the ending of its two tensors
  std::vector<int64_t> shape;  // once it is widened
  Bytes numbers, scales;
  QuantizationSpec block;

  bool is_quantized() const { return scales.file != nullptr; }
  bool is_mxfp4() const { return is_quantized() && shape != numbers.stored.shape; }
  const Path& path() const { return numbers.file->file().path(); }
  // Reads a box of the tensor, seen as a matrix with so many columns. A quantized one has those of its last
  // dimension. Safe from several threads.
  void read(int64_t columns, const Box& box, float* out) const;
};

// All tensors of the files, each quantized one together with its scales. Refuses scales that do not fit.
std::vector<HubTensor> open_hub_tensors(const std::vector<Path>& files,
                                        const std::optional<QuantizationSpec>& quantization);

// Fills `out` with a box of the part that lies at `place` within `tensor`. False if a number is not finite.
bool read_hub_box(const HubTensor& tensor, const Part& part, const HubPlace& place, const Box& box,
                  float* out);

}  // namespace keel
