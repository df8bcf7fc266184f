#include "data/duplicates.h"

#include <deque>
#include <utility>

#include "base/units.h"
#include "data/buffered_file.h"
#include "data/sidecar.h"

namespace keel {
namespace {

// The two hashes together have 128 bits, too many for different texts to meet by chance.
struct Fingerprint {
  uint64_t text = 0;
  uint64_t ids = 0;
  bool operator==(const Fingerprint&) const = default;
};

struct Entry {
  Fingerprint fingerprint;
  int64_t document = 0;
};

// Open addressing, at a third of the memory of std::unordered_set.
class FingerprintSet {
 public:
  // Whether it was new.
  bool insert(const Fingerprint& fingerprint) {
    if (size_ * 2 >= slots_.size()) grow();
    Fingerprint& slot = find(fingerprint);
    if (slot == fingerprint) return false;
    slot = fingerprint;
    ++size_;
    return true;
  }

 private:
  Fingerprint& find(const Fingerprint& fingerprint) {
    for (uint64_t at = fingerprint.text;; ++at) {
      Fingerprint& slot = slots_[at & (slots_.size() - 1)];
      if (slot == fingerprint || slot == Fingerprint{}) return slot;
    }
  }

  void grow() {
    for (const Fingerprint& old : std::exchange(slots_, std::vector<Fingerprint>(slots_.size() * 2))) {
      if (old != Fingerprint{}) find(old) = old;
    }
  }

  std::vector<Fingerprint> slots_ = std::vector<Fingerprint>(1024);
  size_t size_ = 0;
};

template <class Take>
void for_each_entry(const std::vector<Path>& record_files, Take&& take) {
  int64_t document = 0;
  for (const Path& file : record_files) {
    for_each_stored<DocumentRecord>(file, [&](const DocumentRecord& record) {
      // The set bit tells a fingerprint from an empty slot.
      take(Entry{.fingerprint = {record.text_hash, record.overlap_hash | 1}, .document = document++});
    });
  }
}

}  // namespace

std::vector<bool> find_duplicates(const std::vector<Path>& record_files, const Path& scratch,
                                  int64_t bucket_documents) {
  size_t documents = 0;
  for (const Path& file : record_files) documents += fs::file_size(file) / sizeof(DocumentRecord);
  std::vector<bool> duplicates(documents);
  FingerprintSet seen;
  const auto mark = [&](const Entry& entry) { duplicates[entry.document] = !seen.insert(entry.fingerprint); };
  const int64_t count = ceil_div(std::ssize(duplicates), bucket_documents);
  if (count <= 1) {
    for_each_entry(record_files, mark);
    return duplicates;
  }
  std::deque<BufferedFile> buckets;
  for (int64_t i = 0; i < count; ++i) buckets.emplace_back(scratch / fmt::format("bucket-{}", i));
  for_each_entry(record_files,
                 [&](const Entry& entry) { buckets[(entry.fingerprint.text >> 32) % count].put(entry); });
  for (; !buckets.empty(); buckets.pop_front()) {
    seen = {};
    for_each_stored<Entry>(buckets.front().flush(), mark);
  }
  return duplicates;
}

}  // namespace keel
