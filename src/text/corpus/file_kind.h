// What a file is, by its name and by its first bytes.
#pragma once

#include <string>
#include <string_view>

#include "base/path.h"

namespace keel {

// The one of corpus_formats() that a name such as de.JSONL.gz stands for, or "".
std::string format_of_name(const Path& file);
bool is_parquet(const Path& file);
// Refuses an archive, an office document, a web page and the like. `start` is decompressed but not decoded.
// Plain text may be about anything, so with `is_plain_text` a page of HTML passes.
void refuse_foreign_file(const Path& file, std::string_view start, bool is_plain_text);

}  // namespace keel
