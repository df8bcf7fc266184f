// A run's published status. It must be refused, or survive being written and read again.
#include "base/error.h"
#include "run/published_status.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string text;
  try {
    text = keel::published_text(keel::parse_published_status(std::string(data, data + size), "status.json"));
  } catch (const keel::InputError&) {
    return 0;
  }
  if (std::ssize(text) <= keel::kMostPublishedBytes &&
      keel::published_text(keel::parse_published_status(text, "again.json")) != text)
    keel::fail("it changed on the way");
  return 0;
}
