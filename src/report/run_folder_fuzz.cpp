// A line that names a file of a run's folder, and then that file. The run must be refused, or give a page.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "report/report_page.h"
#include "support/scratch_folder.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  static const keel::ScratchFolder scratch;
  // A queued run must not get a real scheduler asked.
  setenv("PATH", scratch.path().c_str(), 1);
  constexpr std::array<std::string_view, 5> kFiles = {"run.json", "status.json", "about.json",
                                                      "metrics.jsonl", "events.jsonl"};
  const size_t end = input.find('\n');
  const std::string_view chosen = input.substr(0, end);
  if (std::ranges::count(kFiles, chosen) == 0) return 0;
  for (const std::string_view name : kFiles) {
    const std::string sound = keel::read_file(keel::Path(KEEL_FIXTURES) / "run-whole-v1" / "run" / name);
    scratch.write(name, name == chosen ? input.substr(end + 1) : sound);
  }
  if (!keel::report_page(keel::read_histories({scratch.path()})).starts_with("<!"))
    keel::fail("there is no page");
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
