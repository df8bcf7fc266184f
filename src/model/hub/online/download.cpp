#include "model/hub/download.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/console.h"
#include "base/file_blocks.h"
#include "base/signals.h"
#include "model/hub/names.h"
#include "model/hub/needed_files.h"
#include "model/hub/online/hub_client.h"
#include "model/hub/online/partial_blob.h"

namespace keel {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

// The digest of `prefix` followed by the file, in hexadecimal.
std::string digest(const EVP_MD* algorithm, std::string_view prefix, const InputFile& file) {
  const auto check = [&](bool done) {
    if (!done) fail("OpenSSL cannot compute the checksum of {}", file.path());
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(state && EVP_DigestInit_ex(state.get(), algorithm, nullptr) == 1);
  check(EVP_DigestUpdate(state.get(), prefix.data(), prefix.size()) == 1);
  for_each_block(file, [&](std::string_view block) {
    throw_if_stop_requested();
    check(EVP_DigestUpdate(state.get(), block.data(), block.size()) == 1);
  });
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned count = 0;
  check(EVP_DigestFinal_ex(state.get(), bytes.data(), &count) == 1);
  return fmt::format("{:02x}", fmt::join(bytes.begin(), bytes.begin() + count, ""));
}

// The hub's ETag is the SHA-256 of a large file and git's object id of a small one. A mirror's may be a plain
// SHA-1.
bool matches_checksum(const InputFile& file, const std::string& etag) {
  if (etag.size() == kSha256Digits) return digest(EVP_sha256(), "", file) == etag;
  const std::string git_header = fmt::format("blob {}{}", file.size(), '\0');
  return digest(EVP_sha1(), git_header, file) == etag || digest(EVP_sha1(), "", file) == etag;
}

// Downloads a set of files into the cache under one progress bar.
class Transfer {
 public:
  Transfer(HubClient& client, const ModelCache& cache) : client_(client), cache_(cache) {}

  void run(const std::vector<RemoteFile>& files) {
    constexpr int64_t kWorthMentioningBytes = 16 << 20;
    if (files.empty()) return;
    cache_.make_room(files.front().commit);
    int64_t needed_bytes = 0;
    for (const RemoteFile& file : files) {
      if (has_blob(file)) continue;
      const int64_t bytes = file.size_bytes.value_or(0);
      total_bytes_ += bytes;
      needed_bytes += bytes - PartialBlob(cache_.blob(file.etag)).reusable_bytes(bytes);
    }
    if (const int64_t free_bytes = free_disk_bytes(cache_.folder()); needed_bytes > free_bytes) {
      refuse(
          "{}: needs {} in the cache {}, where {} are free; make room, or set HF_HUB_CACHE to a larger disk",
          cache_.hub_name(), format_bytes(needed_bytes), cache_.root(), format_bytes(free_bytes));
    }
    if (needed_bytes >= kWorthMentioningBytes) {
      note("downloading {} of {} into {}", format_bytes(needed_bytes), cache_.hub_name(), cache_.root());
    }
    for (const RemoteFile& file : files) {
      const Descriptor lock = cache_.lock_blob(file.etag);
      const PartialBlob partial(cache_.blob(file.etag));
      try {
        if (!has_blob(file)) download(file, partial);
      } catch (const std::runtime_error&) {
        // A process that the lock did not keep out has finished first, and removed this one's part.
        if (!has_blob(file)) throw;
      }
      partial.remove_all();
      cache_.link(file.commit, file.name, file.etag);
    }
  }

 private:
  bool has_blob(const RemoteFile& file) const {
    std::error_code error;
    const auto bytes = static_cast<int64_t>(fs::file_size(cache_.blob(file.etag), error));
    return !error && bytes == file.size_bytes.value_or(bytes);
  }

  void download(const RemoteFile& file, const PartialBlob& own) {
    const Path& partial = own.path();
    // A mirror's ETag may be anything.
    const bool has_checksum =
        is_hexadecimal(file.etag, kSha1Digits) || is_hexadecimal(file.etag, kSha256Digits);
    if (!has_checksum) warn("the hub gives no checksum for {}, so it is not verified", file.name);
    for (bool first = true;; first = false) {
      receive(file, partial, first ? own.resume(file.size_bytes.value_or(0)) : 0);
      if (!has_checksum || matches_checksum(InputFile(partial), file.etag)) break;
      fs::remove(partial);
      if (!first) {
        fail("{}: {} arrived twice with another checksum than {}; check any proxy or mirror, and the disk",
             cache_.hub_name(), file.name, file.etag);
      }
      warn("{} does not match its checksum; downloading it again", file.name);
    }
    sync_path(partial);
    // Replacing a blob would break its readers on other hosts.
    if (!has_blob(file)) fs::rename(partial, cache_.blob(file.etag));
    finished_bytes_ += file.size_bytes.value_or(0);
  }

  void receive(const RemoteFile& file, const Path& partial, int64_t start) {
    const Descriptor out(open(partial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
    if (!out) fail_system("cannot create {}", partial);
    client_.receive(file, start, [&](int64_t offset, std::string_view bytes) {
      if (lseek(out.get(), offset, SEEK_SET) < 0) fail_system("cannot write {}", partial);
      write_all(out.get(), bytes, partial);
      received_bytes_ += std::ssize(bytes);
      show_progress(finished_bytes_ + offset + std::ssize(bytes));
    });
  }

  void show_progress(int64_t done_bytes) {
    const double bytes_per_second = static_cast<double>(received_bytes_) / std::max(watch_.seconds(), 1e-3);
    const int64_t total_bytes = std::max(total_bytes_, done_bytes);
    progress_.update(
        static_cast<double>(done_bytes) / static_cast<double>(total_bytes),
        fmt::format("{} of {}, {}/s, {} left", format_bytes(done_bytes), format_bytes(total_bytes),
                    format_bytes(static_cast<int64_t>(bytes_per_second)),
                    format_seconds(static_cast<double>(total_bytes - done_bytes) / bytes_per_second)));
  }

  HubClient& client_;
  const ModelCache& cache_;
  Progress progress_{"download"};
  Stopwatch watch_;
  int64_t total_bytes_ = 0;
  int64_t finished_bytes_ = 0;
  int64_t received_bytes_ = 0;
};

// Fills the snapshot of one commit.
class Snapshot {
 public:
  Snapshot(HubClient& client, const ModelCache& cache, std::string commit)
      : client_(client), cache_(cache), commit_(std::move(commit)), folder_(cache.snapshot(commit_)) {}

  // The small files come first, so that a model that Keel cannot read is refused before its weights come.
  void fill(NeededFiles needed) {
    fetch(small_files(needed), false);
    if (is_adapter(folder_, needed)) return fetch({kAdapterWeights}, true);
    require(std::min(needed.files, ModelFiles::kTokenizer));
    if (needed.files < ModelFiles::kWeights) return;
    require(ModelFiles::kConfig);
    if (!first_lacking_file(folder_, needed)) return;
    fetch({kWeightsFile}, false);
    if (!fs::exists(folder_ / kWeightsFile)) fetch({kWeightsIndexFile}, false);
    fetch(weight_files(folder_), true);
  }

 private:
  // Empty if the commit has no such file.
  std::optional<RemoteFile> describe(const std::string& name) {
    if (cache_.presence(commit_, name) == Presence::kAbsent) return std::nullopt;
    RemoteFile file = client_.describe(commit_, name);
    if (!file.absence) return file;
    cache_.record_absence(commit_, name, *file.absence);
    return std::nullopt;
  }

  void fetch(const std::vector<std::string>& names, bool all_required) {
    std::vector<RemoteFile> files;
    for (const std::string& name : names) {
      if (cache_.presence(commit_, name) == Presence::kCached) continue;
      if (std::optional<RemoteFile> file = describe(name)) {
        files.push_back(std::move(*file));
      } else if (all_required) {
        refuse_without(name);
      }
    }
    Transfer(client_, cache_).run(files);
  }

  void require(ModelFiles files) {
    if (const auto name = first_lacking_file(folder_, files)) refuse_without(*name);
  }

  [[noreturn]] void refuse_without(const std::string& name) {
    refuse_older_form(cache_.hub_name(), commit_, name,
                      [&](const std::string& older) { return describe(older).has_value(); });
    refuse(
        "{}: has no {} at commit {}; name a model, or a revision, that is whole and in transformers' format",
        cache_.hub_name(), name, commit_);
  }

  HubClient& client_;
  const ModelCache& cache_;
  std::string commit_;
  Path folder_;
};

// A mirror names the commit only with a file that it has.
std::string resolve_commit(HubClient& client, const std::string& revision, bool has_fallback) {
  for (const char* name : {kHubConfig, kHubTokenizer, kAdapterConfig}) {
    RemoteFile file = client.describe(revision, name, has_fallback ? 1 : 3);
    if (!file.commit.empty()) return std::move(file.commit);
  }
  client.refuse_unknown(revision);
}

}  // namespace

std::string download_snapshot(const HubSettings& settings, const ModelCache& cache,
                              const std::string& revision, NeededFiles needed, bool has_fallback) {
  HubClient client(settings, cache.hub_name());
  std::string commit = resolve_commit(client, revision, has_fallback);
  Snapshot(client, cache, commit).fill(needed);
  // Last, so that an update that is cut short leaves the branch at the snapshot that is whole.
  cache.record_commit(revision, commit);
  return commit;
}

}  // namespace keel
