#include "cli/commands.h"

namespace keel {

void add_report(CommandLine& /*line*/) {}

}  // namespace keel
