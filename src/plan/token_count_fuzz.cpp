// The value of --tokens. It must be refused, or be read again from its own number.
#include "base/error.h"
#include "plan/campaign.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::optional<double> count = keel::parse_tokens({reinterpret_cast<const char*>(data), size});
  if (count && keel::parse_tokens(fmt::format("{}", *count)) != count) keel::fail("it changed on the way");
  return 0;
}
