#include "model/hub/online/hub_client.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>

#include "base/console.h"
#include "base/signals.h"
#include "base/strings.h"
#include "model/hub/download.h"
#include "model/hub/names.h"

namespace keel {
namespace {

// The count with which `text` starts.
std::optional<int64_t> leading_count(std::string_view text) {
  // Far above any real file, and far enough below the type's limit for sums.
  constexpr int64_t kLargest = int64_t{1} << 52;
  int64_t count = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), count);
  if (result.ec != std::errc() || count < 0 || count > kLargest) return std::nullopt;
  return count;
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// The offset in the file at which a successful answer's body starts.
int64_t body_offset(const HttpResponse& response, int64_t asked_offset) {
  if (response.status != 206) return 0;
  const std::string range = response.header("content-range");
  if (leading_count(std::string_view(range).substr(range.find(' ') + 1)) != asked_offset) {
    throw HubUnreachable("the hub sends another part of a file than was asked for; check any proxy");
  }
  return asked_offset;
}

// How long the server asks to be left alone. RateLimit lists quotas as `"resolvers";r=0;t=55`: the requests
// that remain, and the whole seconds until there are more.
double asked_wait_seconds(const HttpResponse& response) {
  int64_t seconds = leading_count(response.header("retry-after")).value_or(0);
  std::string quotas = response.header("ratelimit");
  std::erase(quotas, ' ');
  for (const std::string_view quota : split_at(quotas, ",")) {
    const auto parameter = [&](std::string_view key) {
      const size_t at = quota.find(key);
      return at == std::string_view::npos ? std::nullopt : leading_count(quota.substr(at + key.size()));
    };
    if (const auto reset = parameter(";t="); reset && parameter(";r=") == 0)
      seconds = std::max(seconds, *reset + 1);
  }
  return static_cast<double>(seconds);
}

void pause(double seconds) {
  for (const Stopwatch watch; watch.seconds() < seconds;) {
    throw_if_stop_requested();
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
}

// Gives up after `attempts` failures in a row during which `progress` reached no new height.
template <class Action>
auto with_retries(int attempts, const int64_t& progress, const Action& action) {
  constexpr double kFirstWaitSeconds = 0.25;
  constexpr double kLongestWaitSeconds = 301;  // just over the window of the hub's rate limits
  int64_t furthest = progress;
  for (int failures = 0;;) {
    try {
      return action();
    } catch (const TransientError& failure) {
      failures = progress > furthest ? 1 : failures + 1;
      furthest = std::max(furthest, progress);
      if (failures >= attempts) throw;
      const double seconds =
          std::clamp(failure.wait_seconds, kFirstWaitSeconds * (1 << (failures - 1)), kLongestWaitSeconds);
      const std::string_view message = failure.what();
      note("{}; trying again in {}", message.substr(0, message.rfind("; ")), format_seconds(seconds));
      pause(seconds);
    }
  }
}

}  // namespace

HubClient::HubClient(HubSettings settings, std::string hub_name)
    : settings_(std::move(settings)),
      hub_name_(std::move(hub_name)),
      origin_(url_origin(settings_.endpoint)),
      token_(hub_token()) {}

RemoteFile HubClient::describe(const std::string& revision, const std::string& file, int attempts) {
  return with_retries(attempts, 0, [&] {
    const HttpResponse response = send({.silence_seconds = settings_.answer_timeout_seconds}, revision, file);
    const std::string code = response.header("x-error-code");
    RemoteFile remote{.name = file, .commit = response.header("x-repo-commit")};
    if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
      if (!is_commit(remote.commit)) remote.commit.clear();
      remote.absence = code.empty() || remote.commit.empty() ? Presence::kNotServed : Presence::kAbsent;
      return remote;
    }
    if (response.status >= 400) throw_for_status(response, revision);

    const auto linked_or_own = [&](const char* linked, const char* own) {
      return response.header(response.headers.contains(linked) ? linked : own);
    };
    remote.etag = bare_etag(linked_or_own("x-linked-etag", "etag"));
    remote.size_bytes = leading_count(linked_or_own("x-linked-size", "content-length"));
    if (!is_commit(remote.commit) || (is_commit(revision) && remote.commit != revision) ||
        !is_plain_name(remote.etag)) {
      throw HubUnreachable(
          fmt::format("{} does not answer as a hub does (X-Repo-Commit or ETag is wrong); check HF_ENDPOINT "
                      "and any proxy",
                      origin_));
    }
    return remote;
  });
}

void HubClient::receive(const RemoteFile& file, int64_t offset, const Sink& sink) {
  with_retries(kAttempts, offset, [&] {
    if (offset == file.size_bytes) return;
    HttpRequest request{.silence_seconds = settings_.download_timeout_seconds, .offset = offset};
    request.on_body = [&, started = false](const HttpResponse& response, std::string_view bytes) mutable {
      if (!std::exchange(started, true)) offset = body_offset(response, offset);
      if (file.size_bytes && offset + std::ssize(bytes) > *file.size_bytes) {
        throw HubUnreachable(
            fmt::format("{} sends more of {} than the {} bytes it announced; check any proxy", origin_,
                        file.name, *file.size_bytes));
      }
      sink(offset, bytes);
      offset += std::ssize(bytes);
    };
    const HttpResponse response = send(std::move(request), file.commit, file.name);
    if (response.status / 100 != 2) throw_for_status(response, file.commit);
    if (offset < file.size_bytes.value_or(0)) {
      throw TransientError(
          fmt::format("{} ended {} early; run the same command to continue", origin_, file.name));
    }
  });
}

void HubClient::refuse_unknown(const std::string& revision) const {
  throw HubRefusal(fmt::format("{} has no such model{}; check the spelling, or if the model is private, {}",
                               origin_, revision == "main" ? "" : " at revision " + revision,
                               token_advice()));
}

// Follows redirects. The hub describes a file in the headers of its redirect to the host that stores it, so
// those are carried into the result, and a HEAD ends as soon as it has them all.
HttpResponse HubClient::send(HttpRequest request, const std::string& revision, const std::string& file) {
  constexpr int kMostRedirects = 10;
  request.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, hub_name_, url_escape(revision),
                            url_escape(file));
  std::map<std::string, std::string> description;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const bool at_hub = url_origin(request.url) == origin_;
    request.bearer_token = token_ && at_hub ? token_->value : "";
    HttpResponse response = http_.send(request);
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (response.headers.contains(name)) description.emplace(name, response.header(name));
    }
    for (const auto& [name, value] : description) response.headers[name] = value;
    if (!at_hub && response.status >= 400 && response.status != 404 && !description.empty()) {
      // A storage host's refusal says nothing of the user's rights, and the next redirect is signed afresh.
      throw TransientError(fmt::format("{} answers with status {}; check that this machine may reach it",
                                       url_origin(request.url), response.status));
    }
    if (response.redirect.empty() || (!request.on_body && description.size() == 3)) return response;
    request.url = response.redirect;
  }
  throw HubUnreachable(fmt::format("{} redirects without end; check HF_ENDPOINT and any proxy", origin_));
}

void HubClient::throw_for_status(const HttpResponse& response, const std::string& revision) const {
  const int status = response.status;
  const std::string code = response.header("x-error-code");
  std::string reason = response.header("x-error-message");
  if (token_ && reason.find(token_->value) != std::string::npos) reason.clear();
  const std::string answer =
      fmt::format("{} answers with status {}{}{:.300}", origin_, status, reason.empty() ? "" : ": ", reason);

  if (status == 408 || status == 429 || status >= 500) {
    throw TransientError(answer + "; try again later", asked_wait_seconds(response));
  }
  if (code == "GatedRepo") {
    throw HubRefusal(fmt::format("the model is gated; ask for access at {}/{}, and {}", origin_, hub_name_,
                                 token_advice()));
  }
  if (code == "RevisionNotFound") {
    throw HubRefusal(fmt::format("the model has no branch, tag or commit \"{}\"; see {}/{} for those it has",
                                 revision, origin_, hub_name_));
  }
  if (status == 401 && token_ && reason.starts_with("Invalid credentials")) {
    throw HubRefusal(fmt::format("{} rejects the token in {}; replace it with one from {}/settings/tokens",
                                 origin_, token_->source, origin_));
  }
  if (status == 401 || code == "RepoNotFound") refuse_unknown(revision);
  if (status == 403) throw HubRefusal(fmt::format("{}; check the name, and {}", answer, token_advice()));
  throw HubUnreachable(answer + "; check HF_ENDPOINT and any proxy");
}

std::string HubClient::token_advice() const {
  if (token_) return fmt::format("check that the token in {} may read it", token_->source);
  return fmt::format("set HF_TOKEN to a token from {}/settings/tokens", origin_);
}

}  // namespace keel
