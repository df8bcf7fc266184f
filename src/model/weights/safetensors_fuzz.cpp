// A safetensors file is refused, or every tensor in it can be read.
#include <sys/mman.h>

#include "base/error.h"
#include "model/weights/safetensors.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const keel::Descriptor memory(memfd_create("weights", 0));
  keel::write_all(memory.get(), {reinterpret_cast<const char*>(data), size}, "memory");
  try {
    const keel::SafetensorsFile file(fmt::format("/proc/self/fd/{}", memory.get()));
    for (const auto& [name, tensor] : file.tensors()) {
      if (!keel::find_dtype(tensor.dtype) || tensor.shape.size() != 2 || tensor.bytes == 0) continue;
      std::vector<float> numbers(keel::shape_size(tensor.shape));
      read_stored_box(file.file(), tensor, {0, tensor.shape[0], 0, tensor.shape[1]}, numbers.data(),
                      tensor.shape[1]);
    }
  } catch (const keel::InputError&) {
    return 0;
  }
  return 0;
}
