#include "cli/version.h"

#include "base/release.h"
#include "base/subprocess.h"
#include "base/system.h"

namespace keel {

std::string describe_build() {
  const std::string text = std::string("keel ") + release() + "\n";
  const Path worker = program_folder() / "keel-worker";
  if (!fs::exists(worker)) return text + "LibTorch: none, so this build cannot train, score or generate";
  const CommandResult result = run_command({worker, "--version"}, 120);
  return text + (result.ok ? result.output : "keel-worker does not run: " + result.complaint);
}

}  // namespace keel
