// Reading a part from where a Hugging Face file keeps it.
#pragma once

#include "model/weights/weight_source.h"

namespace keel {

// Fills `out` with a box of the part that lies at `place` within `tensor`. False if a number is not finite.
bool read_hub_box(const SafetensorsFile& file, const StoredTensor& tensor, const HubPlace& place,
                  const Box& box, float* out);

}  // namespace keel
