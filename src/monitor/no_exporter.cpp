#include "base/error.h"
#include "monitor/exporter.h"

namespace keel::monitor {

void run_exporter(const ExporterOptions& /*options*/) {
  refuse("this keel was built without the exporter; build it again with -DKEEL_EXPORTER=ON");
}

}  // namespace keel::monitor
