// A line that names a file of a run's folder, and then that file. The run must be refused, or give a page.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/file.h"
#include "report/report_page.h"
#include "support/fuzzer.h"
#include "support/scratch_folder.h"

void keel::fuzz(std::string_view input) {
  static const ScratchFolder scratch;
  // A queued run must not get a real scheduler asked.
  setenv("PATH", scratch.path().c_str(), 1);
  constexpr std::array<std::string_view, 5> kFiles = {"run.json", "status.json", "about.json",
                                                      "metrics.jsonl", "events.jsonl"};
  const size_t end = input.find('\n');
  const std::string_view chosen = input.substr(0, end);
  if (std::ranges::count(kFiles, chosen) == 0) return;
  for (const std::string_view name : kFiles) {
    const std::string sound = read_file(Path(KEEL_FIXTURES) / "run-whole-v1" / "run" / name);
    scratch.write(name, name == chosen ? input.substr(end + 1) : sound);
  }
  if (!report_page(read_histories({scratch.path()})).starts_with("<!")) fail("there is no page");
}
