#include "cluster/observe/exporter.h"
#include "core/base/error.h"

namespace keel {

void run_exporter(const ExporterOptions& /*options*/) {
  refuse("this keel was built without the exporter; build it again with -DKEEL_EXPORTER=ON");
}

}  // namespace keel
