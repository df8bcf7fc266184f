// Asking a scheduler. Its answer is taken in pieces and never held whole, since it can run to gigabytes.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::observe {

struct Query {
  std::vector<std::string> words;
  std::vector<std::pair<std::string, std::string>> variables;
  // Complaints, in lower case, by which the command says that it has nothing to list.
  std::vector<std::string_view> means_empty;
};

// Whether `text` has one of those complaints. Some commands print them as their output.
bool says_empty(const Query& query, std::string_view text);

using Sink = std::function<void(std::string_view)>;
// Gives the output to the sink. Returns false if the command said that there is nothing, and throws if it
// failed.
using Ask = std::function<bool(const Query&, const Sink&)>;

// Runs the commands, and kills one with all that it started after `seconds` or once a stop is requested.
Ask ask_commands(double seconds);

// Calls `each` for every record, without its terminator, and for what follows the last.
void for_each_record(const Ask& ask, const Query& query, std::string_view terminator, const Sink& each);

// No scheduler lets a record grow this far.
inline constexpr size_t kMostRecordBytes = 32 << 20;

}  // namespace keel::observe
