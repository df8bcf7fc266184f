#include "monitor/server.h"

#include <httplib.h>
#include <openssl/crypto.h>

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"
#include "scheduler/listing/fields.h"

namespace keel::monitor {
namespace {

std::pair<std::string, int> parse_address(const std::string& text) {
  const size_t colon = text.rfind(':');
  const std::optional<int64_t> port = whole_number_in(std::string_view(text).substr(colon + 1));
  std::string host = text.substr(0, colon);
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (colon == std::string::npos || !port || *port > 65535 || host.empty() ||
      (contains(host, ":") && !is_bracketed)) {
    refuse(
        R"(--listen "{}" is not HOST:PORT; write 127.0.0.1:9853, [::1]:9853, or 0.0.0.0:9853 for all networks)",
        text);
  }
  return {is_bracketed ? host.substr(1, host.size() - 2) : host, static_cast<int>(*port)};
}

std::string read_token(const Path& file) {
  std::string text = read_file(file, 4096);
  // decode_text() would show a part of the secret in its refusal.
  TextDecoder().decode(text, 0, /*is_last=*/true);
  const std::string_view token = trimmed(text);
  if (token.empty() || !std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    refuse("{}: a token is one word of ASCII; make one with openssl rand -hex 32", file);
  }
  return std::string(token);
}

bool has_bearer_token(const httplib::Request& request, const std::string& token) {
  const std::string header = request.get_header_value("Authorization");
  const Words words = split_words(header);
  return words.size() == 2 && lower_case(words[0]) == "bearer" && words[1].size() == token.size() &&
         CRYPTO_memcmp(words[1].data(), token.data(), token.size()) == 0;
}

bool takes_gzip(const httplib::Request& request) {
  const std::string header = lower_case(request.get_header_value("Accept-Encoding"));
  return std::ranges::any_of(split_words(header, ","), [](std::string_view entry) {
    const Words parts = split_words(entry, " ;=");
    return !parts.empty() && parts[0] == "gzip" && parse_number(parts.back()).value_or(1) > 0;
  });
}

std::unique_ptr<httplib::Server> make_server(const ServerOptions& options) {
  if (options.certificate.empty() != options.key.empty())
    refuse("--tls-cert and --tls-key go together; give both");
  if (options.key.empty()) return std::make_unique<httplib::Server>();
  read_file(options.certificate, 1 << 20);
  // OpenSSL would ask the terminal for the passphrase.
  if (contains(read_file(options.key, 1 << 20), "ENCRYPTED"))
    refuse("{}: the key has a passphrase; remove it with openssl pkey", options.key);
  auto server = std::make_unique<httplib::SSLServer>(options.certificate.c_str(), options.key.c_str());
  if (!server->is_valid()) {
    refuse("{} and {} are not a certificate and its key; give both as PEM, in UTF-8", options.certificate,
           options.key);
  }
  return server;
}

}  // namespace

MetricsServer::MetricsServer(const ServerOptions& options) : server_(make_server(options)) {
  const std::string token = options.token.empty() ? "" : read_token(options.token);
  server_->set_pre_routing_handler([token](const httplib::Request& request, httplib::Response& response) {
    if (token.empty() || has_bearer_token(request, token)) return httplib::Server::HandlerResponse::Unhandled;
    response.status = httplib::StatusCode::Unauthorized_401;
    response.set_header("WWW-Authenticate", "Bearer");
    return httplib::Server::HandlerResponse::Handled;
  });
  server_->set_payload_max_length(1024);
  // An idle connection would hold one of the few threads.
  server_->set_keep_alive_max_count(1);
  server_->set_tcp_nodelay(true);
  // The library's own choice, SO_REUSEPORT, would let a second exporter share the port unnoticed.
  server_->set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });

  const auto [host, port] = parse_address(options.listen);
  port_ = port == 0 ? server_->bind_to_any_port(host) : server_->bind_to_port(host, port) ? port : -1;
  if (port_ < 0) {
    refuse("cannot listen on {}: the port is taken, or the address is not this machine's; change --listen",
           options.listen);
  }
  url_ = fmt::format("{}://{}:{}/metrics", options.key.empty() ? "http" : "https",
                     options.listen.substr(0, options.listen.rfind(':')), port_);
  if (host == "localhost" || host == "::1" || host.starts_with("127.")) return;
  if (token.empty()) warn("anyone who reaches {} can read it; add --token-file", url_);
  if (options.key.empty()) warn("{} is not encrypted; add --tls-cert and --tls-key", url_);
}

MetricsServer::~MetricsServer() { server_->stop(); }

void MetricsServer::serve(std::function<std::shared_ptr<const Page>()> page) {
  server_->Get("/", [](const httplib::Request& /*request*/, httplib::Response& response) {
    response.set_content("Keel's exporter. The metrics are at /metrics.\n", "text/plain");
  });
  server_->Get(
      "/metrics", [page = std::move(page)](const httplib::Request& request, httplib::Response& response) {
        const std::shared_ptr<const Page> now = page();
        const bool is_gzipped = takes_gzip(request);
        if (is_gzipped) response.set_header("Content-Encoding", "gzip");
        const std::string_view body = is_gzipped ? now->gzipped : now->text;
        response.set_content_provider(body.size(), "text/plain; version=0.0.4; charset=utf-8",
                                      [now, body](size_t offset, size_t length, httplib::DataSink& sink) {
                                        const std::string_view part = body.substr(offset, length);
                                        return sink.write(part.data(), part.size());
                                      });
      });
  listener_ = std::jthread([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
}

}  // namespace keel::monitor
