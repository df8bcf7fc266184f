#include "base/hash.h"

#include <xxhash.h>

#include <algorithm>

#include "base/file_blocks.h"

namespace keel {
namespace {

std::string hexadecimal(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

XXH3_state_t* as_state(void* state) { return static_cast<XXH3_state_t*>(state); }

}  // namespace

uint64_t hash64(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string content_hash(std::string_view bytes) {
  return hexadecimal(XXH3_128bits(bytes.data(), bytes.size()));
}

std::string file_content_hash(const Path& path) {
  ContentHasher hasher;
  for_each_block(InputFile(path), [&](std::string_view block) { hasher.add(block); });
  return hasher.finish();
}

ContentHasher::ContentHasher()
    : state_(XXH3_createState(), [](void* state) { XXH3_freeState(as_state(state)); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(as_state(state_.get()));
}

void ContentHasher::add(std::string_view bytes) {
  XXH3_128bits_update(as_state(state_.get()), bytes.data(), bytes.size());
}

std::string ContentHasher::finish() const { return hexadecimal(XXH3_128bits_digest(as_state(state_.get()))); }

}  // namespace keel
