// The part of Jinja that chat templates use, rendered as transformers renders it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace keel {

namespace jinja {
struct Program;
}

// Python reads any line end as LF.
std::string with_line_feeds(std::string_view text);

// Immutable, cheap to copy and safe to share between threads.
class Template {
 public:
  // `place` names the template in a refusal, which also gives the line.
  static Template parse(std::string_view source, std::string_view place);

  // Refuses if the template calls raise_exception, makes a mistake or passes a limit. `now_seconds`, since
  // 1970, is the time that strftime_now gives, in UTC.
  std::string render(const Json& variables, int64_t now_seconds) const;

 private:
  std::shared_ptr<const jinja::Program> program_;
};

}  // namespace keel
