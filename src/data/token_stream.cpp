#include "data/token_stream.h"

#include <sys/resource.h>

#include <algorithm>
#include <span>

#include "base/error.h"

namespace keel {
namespace {

size_t shard_capacity() {
  constexpr rlim_t kMost = 128;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) fail_system("cannot read the limit on open files");
  return std::clamp<rlim_t>(limit.rlim_cur / 16, 1, kMost);
}

}  // namespace

OpenShards::OpenShards() : capacity_(shard_capacity()) {}

Shard OpenShards::get(const Path& prefix) {
  const std::scoped_lock lock(mutex_);
  const auto open = std::ranges::find_if(
      recent_, [&](const auto& entry) { return entry.first.native() == prefix.native(); });
  if (open != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, open);
  } else {
    if (recent_.size() == capacity_) recent_.pop_back();
    recent_.emplace_front(prefix, Shard::open(prefix));
  }
  return recent_.front().second;
}

TokenStream::TokenStream(DocumentSet set, const PreparedData& data, std::shared_ptr<OpenShards> shards)
    : set_(std::move(set)),
      eos_(data.eos),
      vocabulary_(data.vocabulary),
      extents_(set_.extents),
      shards_(std::move(shards)) {}

TokenSlice TokenStream::read(int64_t first, int64_t count) const {
  const std::string_view bytes = extents_.bytes();
  const std::span all(reinterpret_cast<const Extent*>(bytes.data()), bytes.size() / sizeof(Extent));
  TokenSlice slice;
  auto next = std::ranges::upper_bound(all, first, {}, &Extent::start);
  for (; std::ssize(slice.ids) < count; ++next) {
    const int64_t place = first + std::ssize(slice.ids);
    const int64_t end = std::min(first + count, next == all.end() ? set_.tokens : next->start);
    if (next != all.begin() && place < end) read_extent(next[-1], place - next[-1].start, end - place, slice);
    if (place >= end || first + std::ssize(slice.ids) != end) {
      refuse("the shards of source \"{}\" changed after they were checked; run the command again", set_.name);
    }
  }
  return slice;
}

void TokenStream::read_extent(const Extent& extent, int64_t offset, int64_t count, TokenSlice& slice) const {
  const Path& prefix = set_.shards.at(extent.shard);
  const Shard shard = shards_->get(prefix);
  const int64_t base = shard.document_start(extent.first_document);
  const auto tokens_before = [&](int64_t document) {
    return shard.document_start(document) - base + (document - extent.first_document) * extent.lacks_eos;
  };
  const int64_t end_document = extent.first_document + extent.documents;
  int64_t document = extent.first_document;
  for (int64_t beyond = offset == 0 ? document : end_document; beyond - document > 1;) {
    const int64_t middle = document + (beyond - document) / 2;
    (tokens_before(middle) <= offset ? document : beyond) = middle;
  }

  int64_t skipped = offset - tokens_before(document);
  for (; count > 0 && document < end_document; ++document, skipped = 0) {
    const std::vector<int64_t> starts = shard.document_starts(document, 2);
    const int64_t stored = std::min(count, starts[1] - starts[0] - skipped);
    const size_t before = slice.ids.size();
    shard.read_tokens(starts[0] + skipped, stored, slice.ids);
    check_ids(std::span(slice.ids).subspan(before), vocabulary_, prefix, document);
    if (stored < count && extent.lacks_eos != 0) slice.ids.push_back(eos_);
    slice.starts_document.resize(slice.ids.size());
    if (skipped == 0 && slice.ids.size() > before) slice.starts_document[before] = true;
    count -= static_cast<int64_t>(slice.ids.size() - before);
  }
}

}  // namespace keel
