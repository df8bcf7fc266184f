// The objects of one array in a command's JSON output, parsed one at a time.
#pragma once

#include <cstdint>

#include "monitor/query.h"
#include "monitor/words.h"

namespace keel::observe {

// An object's members that are texts, whole numbers or lists of texts. It lasts for one call.
class JsonRecord {
 public:
  virtual ~JsonRecord() = default;
  // Empty if it is missing or of another type.
  virtual std::string text(std::string_view key) const = 0;
  virtual Words texts(std::string_view key) const = 0;
};

// `array` is a member of the outermost object. Returns how many of its objects were broken, and throws if the
// array is missing or cut short.
int64_t for_each_json_record(const Ask& ask, const Query& query, std::string_view array,
                             const std::function<void(const JsonRecord&)>& each);

}  // namespace keel::observe
