#include <unistd.h>

#include "base/console.h"
#include "base/error.h"
#include "base/shell.h"
#include "base/subprocess.h"
#include "base/system.h"
#include "cli/commands.h"

namespace keel {

int run_shielded(char** command) {
  block_stop_signals();
  std::string line;
  if (command[0] == std::string_view("--remote-shell")) {
    // The shell on the other host would die of a signal and end the connection, so it makes way with exec.
    const std::string shield = shell_word((program_folder() / "keel").native()) + " shield ";
    for (char** word = ++command; *word != nullptr && line.empty(); ++word) {
      const size_t at = std::string_view(*word).find(shield);
      if (at != std::string::npos) *word = line.assign(*word).insert(at, "exec ").data();
    }
  }
  execvp(command[0], command);
  perror(command[0]);
  return kExitFailure;
}

}  // namespace keel
