// The hub's protocol for one model's files: /NAME/resolve/REVISION/FILE, its headers and its errors.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "model/hub/cache.h"
#include "model/hub/online/http.h"
#include "model/hub/settings.h"

namespace keel {

// What the hub says of a file.
struct RemoteFile {
  std::string name;
  std::string commit;               // empty only for a file that is not served
  std::optional<Presence> absence;  // kAbsent or kNotServed; if it is set, nothing below is
  std::string etag;                 // a plain name
  std::optional<int64_t> size_bytes;
};

class HubClient {
 public:
  // Takes bytes of a file and their offset in it.
  using Sink = std::function<void(int64_t, std::string_view)>;
  static constexpr int kAttempts = 5;

  HubClient(HubSettings settings, std::string hub_name);

  // Throws HubUnreachable or HubRefusal.
  RemoteFile describe(const std::string& revision, const std::string& file, int attempts = kAttempts);
  // Gives `sink` the file from `offset` on, going on after a broken connection. A server that cannot resume
  // makes it start from 0.
  void receive(const RemoteFile& file, int64_t offset, const Sink& sink);
  // Throws the HubRefusal for a name that the hub does not know.
  [[noreturn]] void refuse_unknown(const std::string& revision) const;

 private:
  HttpResponse send(HttpRequest request, const std::string& revision, const std::string& file);
  [[noreturn]] void throw_for_status(const HttpResponse& response, const std::string& revision) const;
  std::string token_advice() const;

  HubSettings settings_;
  std::string hub_name_;
  std::string origin_;
  std::optional<HubToken> token_;
  HttpClient http_;
};

}  // namespace keel
