// Which names may become part of an address and of a path in the cache.
#pragma once

#include <string_view>

namespace keel {

// "name" or "owner/name", by the hub's rules.
bool is_hub_name(std::string_view name);
// One entry of a folder: no slash, no control character, and not hidden, "." or "..".
bool is_plain_name(std::string_view name);
// Plain names joined by slashes, such as "main" or "refs/pr/1".
bool is_revision(std::string_view revision);
// Exactly `digits` hexadecimal digits in lower case.
bool is_hexadecimal(std::string_view text, size_t digits);
inline bool is_commit(std::string_view revision) { return is_hexadecimal(revision, 40); }

}  // namespace keel
