// The environment variables that Keel shares with the huggingface_hub library.
#pragma once

#include <optional>
#include <string>

#include "base/path.h"

namespace keel {

// A secret: `value` goes to the endpoint and nowhere else.
struct HubToken {
  std::string value;
  std::string source;  // the variable or file it came from, for messages
};

struct HubSettings {
  Path cache;            // absolute
  std::string endpoint;  // with no final slash
  double answer_timeout_seconds = 0;
  double download_timeout_seconds = 0;
};

HubSettings hub_settings();
// The variable that forbids the network, if one does.
std::optional<std::string> offline_variable();
std::optional<HubToken> hub_token();
// `path` with a leading "~/" replaced by the home folder.
Path expand_home(const std::string& path);

}  // namespace keel
