// A run's published status. It must be refused, or survive being written and read again.
#include "run/published_status.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  const std::string text = published_text(parse_published_status(std::string(input), "status.json"));
  if (std::ssize(text) > kMostPublishedBytes) return;
  must_accept([&] {
    if (published_text(parse_published_status(text, "again.json")) != text) fail("it changed on the way");
  });
}
