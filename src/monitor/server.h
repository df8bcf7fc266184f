// Serves /metrics from a page that is already made, so a scrape waits for nothing.
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "monitor/exporter.h"
#include "monitor/exposition.h"

namespace httplib {
class Server;
}

namespace keel::monitor {

class MetricsServer {
 public:
  // Takes the port. Refuses an address, a certificate or a token that cannot be used.
  explicit MetricsServer(const ServerOptions& options);
  ~MetricsServer();

  int port() const { return port_; }
  const std::string& url() const { return url_; }
  // Answers from now on, in threads of its own.
  void serve(std::function<std::shared_ptr<const Page>()> page);

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::string url_;
  std::jthread listener_;
};

}  // namespace keel::monitor
