#include "model/weights/carried_tensors.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "model/parameter_table.h"

namespace keel {

std::vector<FileChunk> CarriedTensor::chunks() const {
  const int64_t row_bytes = source.is_quantized() ? source.shape.back() * dtype_bytes(DType::kBfloat16) : 1;
  const int64_t at_once = round_up(1 << 21, row_bytes);
  std::vector<FileChunk> all;
  for (int64_t first = 0; first < heading.bytes; first += at_once) {
    const int64_t size = std::min(at_once, heading.bytes - first);
    const auto make = [=, this] {
      std::string bytes(size, '\0');
      if (!source.is_quantized()) {
        source.numbers.file->file().read(source.numbers.stored.offset + first, bytes.data(), size);
        return bytes;
      }
      const Box box{first / row_bytes, size / row_bytes, 0, source.shape.back()};
      std::vector<float> numbers(box.size());
      source.read(box.columns, box, numbers.data());
      if (!from_float32(DType::kBfloat16, numbers, bytes.data()))
        refuse("{}: {} holds NaN or infinite numbers; use an undamaged copy of the model", source.path(),
               source.name);
      return bytes;
    };
    all.push_back({size, make});
  }
  return all;
}

bool is_carried(const ModelSpec& spec, const std::string& name) {
  const auto lies_in = [&](const std::string& module) {
    return name.starts_with(spec.names.prefix + module + ".");
  };
  return std::ranges::any_of(spec.names.unused, lies_in) ||
         (spec.is_wrapped() && !lies_in(spec.names.blocks) && !name.starts_with(spec.names.head + "."));
}

CarriedTensors find_carried_tensors(const ModelSpec& spec, const std::vector<Path>& files) {
  std::set<std::string> parts;
  for (const Part& part : all_parts(spec)) parts.insert(part.hub.name);
  CarriedTensors carried;
  for (const HubTensor& tensor : open_hub_tensors(files, spec.quantization)) {
    if (const std::string name = spec.names.loaded(tensor.name);
        parts.contains(name) || !is_carried(spec, name))
      continue;
    const StoredTensor& stored = tensor.numbers.stored;
    carried.push_back({tensor.is_quantized()
                           ? tensor_heading(tensor.name, tensor.shape, DType::kBfloat16)
                           : TensorHeading{tensor.name, stored.shape, stored.dtype, stored.bytes},
                       tensor});
  }
  return carried;
}

int64_t carried_bytes(const CarriedTensors& tensors) {
  int64_t bytes = 0;
  for (const CarriedTensor& tensor : tensors) bytes += tensor.heading.bytes;
  return bytes;
}

}  // namespace keel
