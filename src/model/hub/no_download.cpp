#include "model/hub/download.h"

namespace keel {

std::string download_snapshot(const HubSettings& /*settings*/, const ModelCache& /*cache*/,
                              const std::string& /*revision*/, NeededFiles /*needed*/,
                              bool /*has_fallback*/) {
  throw HubRefusal(
      "this build of Keel cannot download; use `hf download`, or build with -DKEEL_DOWNLOADS=ON");
}

}  // namespace keel
