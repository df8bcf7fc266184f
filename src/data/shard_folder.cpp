#include "data/shard_folder.h"

#include <algorithm>
#include <future>
#include <map>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/system.h"
#include "data/dataset.h"
#include "data/duplicates.h"
#include "data/reader_notes.h"
#include "data/shard_writer.h"
#include "data/tokenize_groups.h"
#include "text/corpus/corpus_reader.h"
#include "text/dialogue/dialogue_encoder.h"

namespace keel {
namespace {

// A shard in the unfinished folder, and the name that it will get.
struct Staged {
  Path prefix;
  std::string name;
};

// The number keeps the order of the input for tools that sort by name.
std::string numbered(size_t number, const std::string& label) {
  return fmt::format("{:05}-{}", number, safe_name(label));
}

std::vector<Path> find_text_files(const std::vector<std::string>& patterns) {
  std::vector<Path> files = find_corpus_files(patterns, ".");
  std::erase_if(files, is_keel_output);
  if (files.empty())
    refuse("{}: is shards, which a recipe's source can name as they are; name text here", patterns.front());
  return files;
}

// Here a cache only saves hashing, so a process with no home folder does without.
Path optional_cache() {
  try {
    return cache_folder() / "data";
  } catch (const InputError&) {
    return {};
  }
}

// Copies the documents that are kept into one shard for each value of the split field.
std::vector<Staged> regroup(const std::vector<DatasetShard>& shards, const ShardFolderRequest& request,
                            const DataTokenizer& vocabulary, const Path& staging, TextCounts& counts) {
  std::vector<bool> duplicates;
  if (request.deduplicate) duplicates = find_duplicates(record_files(shards), staging);
  std::map<std::string, ShardWriter> writers;
  const auto prefix_of = [&](const std::string& label) { return staging / ("part-" + safe_name(label)); };
  size_t passed = 0;
  for (const DatasetShard& shard : shards) {
    std::vector<ShardWriter*> targets;
    for (const std::string& label :
         shard.splits.empty() ? std::vector<std::string>{"unique"} : shard.splits) {
      targets.push_back(
          &writers.try_emplace(label, prefix_of(label), vocabulary, request.options.dialogues).first->second);
    }
    const Shard files = Shard::open(shard.prefix);
    TokenWindow window(files);
    int64_t offset = 0;
    for_each_stored<DocumentRecord>(shard.records, [&](const DocumentRecord& record) {
      const std::string mask = files.read_mask(offset, record.tokens);
      if (request.deduplicate && duplicates[passed++]) {
        counts += {.documents = -1,
                   .tokens = -int64_t{record.tokens},
                   .bytes = -int64_t{record.bytes},
                   .duplicates = 1,
                   .labels = -std::ranges::count(mask, 1)};
      } else {
        targets.at(record.split)->add(window.read(offset, record.tokens), record, mask);
      }
      offset += record.tokens;
    });
  }
  std::vector<Staged> staged;
  for (auto& [label, writer] : writers) {
    if (writer.sidecar().counts.documents == 0) continue;
    writer.commit();
    staged.push_back({prefix_of(label), numbered(staged.size(), label)});
  }
  return staged;
}

class ShardFolderWriter {
 public:
  explicit ShardFolderWriter(const ShardFolderRequest& request)
      : request_(request), out_(request.out), staging_(request.out / kUnfinishedName) {
    // Reading the files for their hashes hides behind loading the tokenizer.
    const auto policy = request.threads > 1 ? std::launch::async : std::launch::deferred;
    std::future<void> found = std::async(policy, [&] {
      groups_ = group_files(find_text_files(request.patterns), request.options);
      identify_all(groups_, optional_cache(), std::max<int64_t>(request.threads - 1, 1));
    });
    vocabulary_ = load_vocabulary(request.model_folder, request.eos, "--eos");
    if (request.options.dialogues)
      vocabulary_.chat = require_chat_format(request.model_folder, vocabulary_.tokenizer);
    found.get();
    std::string keys = request.deduplicate ? "deduplicate" : "";
    for (size_t i = 0; i < groups_.size(); ++i) keys += shard_key(groups_[i], vocabulary_) + name_of(i);
    list_ = {.key = content_hash(keys), .tokenizer_hash = vocabulary_.tokenizer.hash()};
    for (const std::string& pattern : request.patterns) {
      list_.inputs.push_back((fs::absolute(pattern) / "").lexically_normal().parent_path());
    }
  }

  ShardList run() {
    if (fs::exists(out_) && !fs::is_directory(out_)) refuse("--out {}: is a file; name a folder", out_);
    if (const std::optional<ShardList> old = read_shard_list(out_)) {
      if (old->key == list_.key && !fs::exists(staging_) && is_intact(*old)) return *old;
      check_replaceable(*old);
    }
    std::vector<Path> created;
    for (Path folder = fs::absolute(staging_); !fs::exists(folder); folder = folder.parent_path()) {
      created.push_back(folder);
    }
    create_folder(staging_);
    const std::optional<FileLock> lock = FileLock::acquire_unless_in_use(staging_ / "lock");
    if (!lock)
      refuse("--out {}: another keel prepare is writing there; wait for it, or name another folder", out_);
    try {
      // The last holder may have finished only now.
      if (const std::optional<ShardList> old = read_shard_list(out_)) check_replaceable(*old);
      const std::vector<std::string> own = own_shards();
      publish(stage(own), own);
    } catch (const InputError&) {
      std::error_code ignored;
      if (!created.empty()) fs::remove_all(staging_, ignored);
      for (const Path& folder : created) fs::remove(folder, ignored);
      throw;
    }
    return list_;
  }

 private:
  std::string name_of(size_t group) const { return numbered(group, corpus_name(groups_[group].files[0])); }

  bool is_intact(const ShardList& old) const {
    const bool thorough = old.counts.bytes <= kFullCheckBytes;
    return std::ranges::all_of(old.shards, [&](const std::string& name) {
      return find_intact_shard(out_ / name, thorough).has_value();
    });
  }

  // Shards are brought up to date unasked only when the command still covers all that they were made from.
  void check_replaceable(const ShardList& old) const {
    if (request_.overwrite || old.key == list_.key) return;
    constexpr std::string_view kCure = "name another folder, or pass --overwrite to replace them";
    if (old.tokenizer_hash != list_.tokenizer_hash) {
      refuse("--out {}: holds shards made with another tokenizer; {}", out_, kCure);
    }
    const std::set<std::string> inputs(list_.inputs.begin(), list_.inputs.end());
    for (const std::string& input : old.inputs) {
      if (!inputs.contains(input)) refuse("--out {}: holds shards made from {}; {}", out_, input, kCure);
    }
  }

  // Those that the folder lists, and those that an interrupted publish() was moving.
  std::vector<std::string> own_shards() const {
    std::vector<std::string> names = read_shard_list(out_).value_or(ShardList{}).shards;
    const ShardList moving = read_shard_list(staging_).value_or(ShardList{});
    names.insert(names.end(), moving.shards.begin(), moving.shards.end());
    return names;
  }

  void check_free(const std::string& name, const std::vector<std::string>& own) const {
    for (const std::string_view suffix : kShardSuffixes) {
      const Path path = with_suffix(out_ / name, suffix);
      if (!fs::exists(fs::symlink_status(path)) || std::ranges::count(own, name) > 0) continue;
      refuse(
          "{}: is in the way, and {} does not list it as Keel's; move it, or name another folder with --out",
          path, kShardListName);
    }
  }

  // Lets the shards of unchanged files be found as finished. Where links fail, they are made again.
  void adopt(const std::vector<std::string>& own) const {
    std::set<std::string> keys;
    for (const FileGroup& group : groups_) keys.insert(shard_key(group, vocabulary_));
    for (const std::string& name : own) {
      const std::optional<Sidecar> sidecar = find_intact_shard(out_ / name, /*thorough=*/false);
      if (!sidecar || !keys.contains(sidecar->key)) continue;
      for (const std::string_view suffix : kShardSuffixes) {
        std::error_code ignored;
        fs::create_hard_link(with_suffix(out_ / name, suffix), with_suffix(staging_ / sidecar->key, suffix),
                             ignored);
      }
    }
  }

  std::vector<Staged> stage(const std::vector<std::string>& own) {
    for (size_t i = 0; i < groups_.size(); ++i) check_free(name_of(i), own);
    adopt(own);
    const std::vector<Sidecar> sidecars = tokenize_groups(groups_, vocabulary_, staging_, request_.threads);
    list_.notes = describe_reader_notes(groups_, sidecars);
    std::vector<Staged> staged;
    std::vector<DatasetShard> shards;
    for (size_t i = 0; i < groups_.size(); ++i) {
      list_.counts += sidecars[i].counts;
      // Megatron cannot open a shard with no tokens.
      if (sidecars[i].counts.documents == 0) continue;
      staged.push_back({staging_ / sidecars[i].key, name_of(i)});
      shards.push_back(dataset_shard(staged.back().prefix, sidecars[i]));
    }
    if (staged.empty()) {
      for (const std::string& line : list_.notes) print_note(line);
      refuse_empty(request_.patterns.front(), list_.counts);
    }
    if (!request_.deduplicate && request_.options.split_by.empty()) return staged;
    return regroup(shards, request_, vocabulary_, staging_, list_.counts);
  }

  void publish(const std::vector<Staged>& staged, const std::vector<std::string>& own) {
    std::map<Path, int64_t> uses;
    for (const Staged& shard : staged) {
      check_free(shard.name, own);
      list_.shards.push_back(shard.name);
      ++uses[shard.prefix];
    }
    ShardList moving{.shards = own};
    moving.shards.insert(moving.shards.end(), list_.shards.begin(), list_.shards.end());
    write_shard_list(staging_, moving);

    fs::remove(out_ / kShardListName);
    for (const std::string& name : own) {
      for (const std::string_view suffix : kShardSuffixes) fs::remove(with_suffix(out_ / name, suffix));
    }
    for (const Staged& shard : staged) {
      // Files with the same content share a staged shard.
      const bool last_use = --uses[shard.prefix] == 0;
      for (const std::string_view suffix : kShardSuffixes) {
        if (suffix == kMaskSuffix && !request_.options.dialogues) continue;
        const Path from = with_suffix(shard.prefix, suffix);
        const Path to = with_suffix(out_ / shard.name, suffix);
        if (last_use) {
          fs::rename(from, to);
        } else {
          fs::copy_file(from, to);
          sync_path(to);
        }
      }
    }
    write_shard_list(out_, list_);
    // On NFS the open lock lingers under another name, and with it the folder.
    std::error_code ignored;
    fs::remove_all(staging_, ignored);
  }

  const ShardFolderRequest& request_;
  const Path out_;
  const Path staging_;
  DataTokenizer vocabulary_;
  std::vector<FileGroup> groups_;
  ShardList list_;
};

}  // namespace

ShardList write_shard_folder(const ShardFolderRequest& request) { return ShardFolderWriter(request).run(); }

}  // namespace keel
