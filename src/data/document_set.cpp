// PreparedData as JSON and as files.
#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/json.h"
#include "data/file_group.h"
#include "data/prepared_data.h"
#include "data/shard.h"

namespace keel {
namespace {

Json sets_to_json(const std::vector<DocumentSet>& sets) {
  Json list = Json::array();
  for (const DocumentSet& set : sets) list.push_back(to_json(set));
  return list;
}

std::vector<DocumentSet> sets_from_json(const Json& list) {
  std::vector<DocumentSet> sets;
  for (const Json& value : list) sets.push_back(document_set_from_json(value));
  return sets;
}

void copy_atomically(const Path& from, const Path& to) {
  constexpr int64_t kBlockBytes = 1 << 20;
  const InputFile input(from);
  AtomicFile output(to);
  std::string block;
  for (int64_t done = 0; done < input.size(); done += std::ssize(block)) {
    block.resize(std::min(kBlockBytes, input.size() - done));
    input.read(done, block.data(), std::ssize(block));
    output.write(block);
  }
  output.commit();
}

}  // namespace

Json to_json(const DocumentSet& set) {
  return {{"name", set.name},
          {"shards", std::vector<std::string>(set.shards.begin(), set.shards.end())},
          {"documents", set.documents},
          {"tokens", set.tokens},
          {"bytes", set.bytes},
          {"source", set.source},
          {"hash", set.hash},
          {"extents", set.extents.native()},
          {"text", set.text.native()},
          {"labels", set.labels},
          {"sequences", set.sequences}};
}

Json to_json(const PreparedData& data) {
  return {{"training", sets_to_json(data.training)},
          {"validation", sets_to_json(data.validation)},
          {"eos", data.eos},
          {"vocabulary", data.vocabulary},
          {"counts", to_json(data.counts)}};
}

DocumentSet document_set_from_json(const Json& value) {
  const auto shards = value.at("shards").get<std::vector<std::string>>();
  return {.name = value.at("name"),
          .shards = {shards.begin(), shards.end()},
          .documents = value.at("documents"),
          .tokens = value.at("tokens"),
          .bytes = value.at("bytes"),
          .source = value.at("source"),
          .hash = value.at("hash"),
          .extents = value.at("extents").get<std::string>(),
          .text = value.at("text").get<std::string>(),
          .labels = value.value("labels", int64_t{0}),
          .sequences = value.value("sequences", int64_t{0})};
}

PreparedData prepared_data_from_json(const Json& value) {
  return {.training = sets_from_json(value.at("training")),
          .validation = sets_from_json(value.at("validation")),
          .eos = value.at("eos"),
          .vocabulary = value.at("vocabulary"),
          .counts = text_counts_from_json(value.at("counts"))};
}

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
    copy_atomically(set.text, folder / (set.name + ".jsonl"));
  }
}

}  // namespace keel
