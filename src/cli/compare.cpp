#include "cli/commands.h"

namespace keel {

void add_compare(CommandLine& /*line*/) {}

}  // namespace keel
