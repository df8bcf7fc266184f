// The exporter's state. It must be refused, or survive being written and read again.
#include "monitor/ledger.h"

#include "base/error.h"
#include "support/scratch_folder.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const keel::ScratchFolder scratch;
  const keel::Path file = scratch.write("state.json", {reinterpret_cast<const char*>(data), size});
  keel::observe::Ledger ledger;
  try {
    ledger = keel::observe::read_ledger(file);
  } catch (const keel::InputError&) {
    return 0;
  }
  keel::observe::write_ledger(file, ledger);
  if (keel::observe::read_ledger(file).totals != ledger.totals) keel::fail("it changed on the way");
  return 0;
}
