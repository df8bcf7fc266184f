// PreparedData as JSON and as files.
#include <algorithm>
#include <set>

#include "base/file_blocks.h"
#include "base/json.h"
#include "data/file_group.h"
#include "data/prepared_data.h"
#include "data/shard.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DocumentSet, name, shards, documents, tokens, bytes, source, hash, extents,
                                   text, labels, sequences)

Json to_json(const DocumentSet& set) { return set; }

DocumentSet document_set_from_json(const Json& value) { return value.get<DocumentSet>(); }

Json data_identity(const PreparedData& data) {
  Json identity = Json::object();
  for (const DocumentSet& set : data.training) {
    identity["data.source." + set.name] =
        fmt::format("documents {}, tokens {}, hash {}", set.documents, set.tokens, set.hash);
  }
  return identity;
}

std::string data_stamp(const PreparedData& data) {
  std::set<Path> files;
  for (const std::vector<DocumentSet>* sets : {&data.training, &data.validation}) {
    for (const DocumentSet& set : *sets) {
      files.insert(set.extents);
      for (const Path& shard : set.shards) {
        for (const std::string_view suffix : {kTokensSuffix, kIndexSuffix, kMaskSuffix})
          files.insert(with_suffix(shard, suffix));
      }
    }
  }
  std::erase_if(files, [](const Path& file) { return !fs::exists(file); });
  return one_group({files.begin(), files.end()}).stamp;
}

void write_validation_files(const PreparedData& data, const Path& folder) {
  for (const DocumentSet& set : data.validation) {
    fs::create_directories(folder);
    AtomicFile copy(folder / (set.name + ".jsonl"));
    for_each_block(InputFile(set.text), [&](std::string_view block) { copy.write(block); });
    copy.commit();
  }
}

}  // namespace keel
