// Single HTTP requests, through a libcurl that is loaded when the first is made.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "model/hub/model_folder.h"

namespace keel {

// A failure that may pass if the request is made again.
class TransientError : public HubUnreachable {
 public:
  explicit TransientError(const std::string& message, double seconds = 0)
      : HubUnreachable(message), wait_seconds(seconds) {}

  double wait_seconds;  // how long the server asked to be left alone
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string redirect;                        // an absolute address, or empty

  // Empty if there is no such header.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  double silence_seconds = 0;  // the longest wait for the next byte
  int64_t offset = 0;          // the first byte wanted
  // Takes the body of a successful answer, part by part. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
};

// Keeps its connections between requests, and follows no redirect. Uses the proxy and the certificate
// authorities that the environment names.
class HttpClient {
 public:
  HttpClient();
  // Throws HubUnreachable if there is no whole answer, and Stopped on request.
  HttpResponse send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
};

// "scheme://host:port" as `url` spells it, without any user name and password.
std::string url_origin(std::string_view url);
// `text` as one segment of a path.
std::string url_escape(std::string_view text);

}  // namespace keel
