#include <unistd.h>

#include "cli/commands.h"
#include "core/base/error.h"
#include "core/base/subprocess.h"

namespace keel {

int run_shielded(char** command) {
  block_stop_signals();
  execvp(command[0], command);
  perror(command[0]);
  return kExitFailure;
}

}  // namespace keel
