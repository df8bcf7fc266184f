// Brings a model's files from the hub into the cache. A build has either online/ or no_download.cpp.
#pragma once

#include <string>

#include "base/error.h"
#include "model/hub/cache.h"
#include "model/hub/needed_files.h"
#include "model/hub/settings.h"

namespace keel {

// The hub answered, but does not give this user the model. The message does not repeat the model's name.
class HubRefusal : public InputError {
 public:
  using InputError::InputError;
};

// Returns the commit, once its snapshot has the `needed` files. With `has_fallback`, a hub that does not
// answer the first request is not asked again. Throws HubUnreachable or HubRefusal where the cache might
// still serve.
std::string download_snapshot(const HubSettings& settings, const ModelCache& cache,
                              const std::string& revision, NeededFiles needed, bool has_fallback);

}  // namespace keel
