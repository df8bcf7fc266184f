#include "cli/commands.h"

namespace keel {

void add_exporter(CommandLine& /*line*/) {}

}  // namespace keel
