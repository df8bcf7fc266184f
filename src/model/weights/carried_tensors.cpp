#include "model/weights/carried_tensors.h"

#include <algorithm>
#include <set>

#include "base/signals.h"
#include "model/parameter_table.h"

namespace keel {

void CarriedTensor::copy_to(AtomicFile& out) const {
  constexpr int64_t kBytesAtOnce = 1 << 22;
  const StoredTensor& tensor = file->tensors().at(heading.name);
  std::string bytes;
  for (int64_t done = 0; done < tensor.bytes; done += kBytesAtOnce) {
    throw_if_stop_requested();
    bytes.resize(std::min(kBytesAtOnce, tensor.bytes - done));
    file->file().read(tensor.offset + done, bytes.data(), std::ssize(bytes));
    out.write(bytes);
  }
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
  for (const Path& path : files) {
    const auto file = std::make_shared<const SafetensorsFile>(path);
    for (const auto& [stored, tensor] : file->tensors()) {
      if (const std::string name = spec.names.loaded(stored); !parts.contains(name) && is_carried(spec, name))
        carried.push_back({{stored, tensor.shape, tensor.dtype, tensor.bytes}, file});
    }
  }
  return carried;
}

int64_t carried_bytes(const CarriedTensors& tensors) {
  int64_t bytes = 0;
  for (const CarriedTensor& tensor : tensors) bytes += tensor.heading.bytes;
  return bytes;
}

}  // namespace keel
