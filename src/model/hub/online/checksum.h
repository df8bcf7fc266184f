// Checks a downloaded file against its ETag.
#pragma once

#include <string>

#include "base/path.h"

namespace keel {

// Whether `etag` has the form of a checksum. The hub's always has; a mirror's may not.
bool is_checksum(const std::string& etag);
// The hub's ETag is the SHA-256 of a large file and git's object id of a small one. A mirror's may be a plain
// SHA-1. Throws Stopped on request.
bool matches_checksum(const Path& file, const std::string& etag);

}  // namespace keel
