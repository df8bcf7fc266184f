#include "data/deal.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "data/duplicates.h"
#include "data/held_dialogues.h"
#include "data/packs.h"
#include "data/set_writers.h"

namespace keel {
namespace {

constexpr int kDealVersion = 1;
constexpr std::string_view kSummaryName = "sets.json";

// What all the pools' dealers share.
struct Table {
  const Vocabulary& vocabulary;
  Path folder;
  int64_t threads;
  std::vector<uint64_t> held_anywhere;
  std::optional<DocumentDecoder> decoder;
  int64_t sets = 0;

  Path next_prefix() { return folder / std::to_string(sets++); }
};

// The sets of a pool, or of one value of its split field.
struct Hand {
  DocumentSet blank;
  std::optional<TrainingWriter> training;
  std::optional<PackWriter> packs;  // in its place, for dialogues
  std::optional<ValidationWriter> validation;
};

class Dealer {
 public:
  Dealer(const Pool& pool, const std::vector<uint64_t>& held, Table& table)
      : pool_(pool), held_(held), table_(table) {
    if (pool.deduplicate) duplicates_ = find_duplicates(record_files(pool.shards), table.folder);
  }

  void deal_shard(uint32_t number) {
    const PoolShard& shard = pool_.shards[number];
    std::vector<Hand*> hands;
    for (const std::string& value : shard.splits)
      hands.push_back(&hand(pool_.source + "-" + safe_name(value)));
    if (hands.empty()) hands.push_back(&hand(pool_.source));
    if (shard.records.empty()) {
      training(*hands[0]).add_whole(number, shard);
      return;
    }
    const Shard files = Shard::open(shard.prefix);
    TokenWindow window(files);
    std::vector<HeldDocument> held_documents;
    std::vector<HeldDialogue> held_dialogues;
    int64_t document = 0;
    int64_t offset = 0;
    for_each_stored<DocumentRecord>(shard.records, [&](const DocumentRecord& record) {
      if (record.split >= hands.size() || record.lacks_eos > std::min(record.tokens, 1U)) {
        refuse("{}: is damaged at document {}; delete this file", shard.records, document + 1);
      }
      const int64_t stored = record.tokens - record.lacks_eos;
      const Side side = side_of(record);
      Hand& hand = *hands[record.split];
      if (side == Side::kValidation) {
        ValidationWriter& writer = validation(hand);
        const std::string mask = files.read_mask(offset, stored);
        if (shard.text) {
          writer.add_ids(window.read(offset, stored), record, mask);
          if (pool_.dialogues) held_dialogues.push_back({record.text_hash, record.twin_hash, &writer});
          if (!pool_.dialogues) held_documents.push_back({document, &writer});
        } else {
          add_decoded(writer, window.read(offset, stored), record, mask);
        }
      } else if (side == Side::kTraining && pool_.dialogues) {
        pack(hand, number, document, record, files.read_mask(offset, std::min(stored, pool_.seq_len)));
      } else if (side == Side::kTraining) {
        training(hand).add(number, document, record);
      }
      ++document;
      offset += stored;
    });
    if (!held_documents.empty()) copy_original_text(*shard.text, held_documents, table_.threads);
    if (!held_dialogues.empty())
      copy_original_dialogues(*shard.text, held_dialogues, table_.vocabulary, table_.threads);
  }

  Dealt commit() {
    for (auto& [name, hand] : hands_) {
      if (hand.training) dealt_.training.push_back(hand.training->commit());
      if (hand.packs) dealt_.training.push_back(hand.packs->commit());
      if (hand.validation) dealt_.validation.push_back(hand.validation->commit());
    }
    std::erase_if(dealt_.training, [](const DocumentSet& set) { return set.documents == 0; });
    return dealt_;
  }

 private:
  enum class Side : uint8_t { kNeither, kTraining, kValidation };

  Side side_of(const DocumentRecord& record) {
    const bool is_duplicate = pool_.deduplicate && duplicates_[passed_++];
    const auto leave_out = [](int64_t& count) {
      ++count;
      return Side::kNeither;
    };
    if (record.tokens == 0) return leave_out(dealt_.empty);
    if (is_duplicate) return leave_out(dealt_.duplicates);
    dealt_.eos_added += record.lacks_eos;
    if (!std::ranges::binary_search(table_.held_anywhere, record.twin_hash)) return Side::kTraining;
    if (std::ranges::binary_search(held_, record.twin_hash)) return Side::kValidation;
    return leave_out(dealt_.held_elsewhere);
  }

  Hand& hand(const std::string& name) {
    Hand& found = hands_[name];
    found.blank = {.name = name, .source = pool_.source};
    return found;
  }

  TrainingWriter& training(Hand& hand) {
    return hand.training ? *hand.training : hand.training.emplace(hand.blank, table_.next_prefix());
  }

  // `mask` is of the tokens that fit a sequence.
  void pack(Hand& hand, uint32_t shard, int64_t document, const DocumentRecord& record,
            std::string_view mask) {
    if (mask.size() < record.tokens) ++dealt_.truncated;
    if (std::ranges::count(mask, 1) == 0) {
      ++dealt_.nothing_to_learn;
      return;
    }
    if (!hand.packs) hand.packs.emplace(hand.blank, table_.next_prefix(), pool_.seq_len);
    hand.packs->add(shard, document, record, mask);
  }

  ValidationWriter& validation(Hand& hand) {
    if (hand.validation) return *hand.validation;
    return hand.validation.emplace(hand.blank, table_.next_prefix(), table_.vocabulary, pool_.dialogues);
  }

  void add_decoded(ValidationWriter& writer, std::span<const TokenId> ids, DocumentRecord record,
                   std::string_view mask) {
    if (!table_.decoder) table_.decoder.emplace(table_.vocabulary);
    const std::string text = table_.decoder->decode(ids);
    if (record.bytes == 0) record.bytes = static_cast<uint32_t>(text.size());
    writer.add_ids(ids, record, mask);
    writer.add_text(text);
  }

  const Pool& pool_;
  const std::vector<uint64_t>& held_;
  Table& table_;
  std::vector<bool> duplicates_;
  size_t passed_ = 0;
  std::map<std::string, Hand> hands_;
  Dealt dealt_;
};

std::vector<Dealt> deal_afresh(const std::vector<Pool>& pools, Table table) {
  Progress progress("splitting");
  std::vector<std::vector<uint64_t>> held;
  size_t shards = 0;
  for (const Pool& pool : pools) {
    const std::vector<uint64_t>& hashes = held.emplace_back(find_held_out(pool));
    table.held_anywhere.insert(table.held_anywhere.end(), hashes.begin(), hashes.end());
    shards += pool.shards.size();
  }
  std::ranges::sort(table.held_anywhere);
  std::vector<Dealt> results;
  size_t done = 0;
  for (size_t i = 0; i < pools.size(); ++i) {
    Dealer dealer(pools[i], held[i], table);
    for (uint32_t shard = 0; shard < pools[i].shards.size(); ++shard) {
      throw_if_stop_requested();
      progress.update(static_cast<double>(done++) / static_cast<double>(shards), pools[i].source);
      dealer.deal_shard(shard);
    }
    results.push_back(dealer.commit());
  }
  return results;
}

std::string key_of(const std::vector<Pool>& pools, const Vocabulary& vocabulary) {
  Json parts = {kDealVersion, vocabulary.tokenizer.hash(), vocabulary.eos};
  for (const Pool& pool : pools) {
    const HoldOut& rule = pool.hold_out;
    parts.push_back({pool.source, rule.share, rule.documents, rule.all, pool.deduplicate});
    if (pool.dialogues) parts.push_back(pool.seq_len);
    for (const PoolShard& shard : pool.shards)
      parts.push_back({shard.key, shard.splits, shard.text.has_value()});
  }
  return content_hash(json_line(parts));
}

// The one file of a set that no sidecar guards.
Path& own_file(DocumentSet& set) { return set.extents.empty() ? set.text : set.extents; }

// Files are stored by name alone, so that the cache can move.
Json stored_sets(std::vector<DocumentSet> sets) {
  Json list = Json::array();
  for (DocumentSet& set : sets) {
    const std::string checksum = file_content_hash(own_file(set));
    own_file(set) = own_file(set).filename();
    for (Path& shard : set.shards) shard = shard.filename();
    list.push_back(to_json(set));
    list.back()["checksum"] = checksum;
  }
  return list;
}

std::vector<DocumentSet> load_sets(const Json& list, const Path& folder) {
  std::vector<DocumentSet> sets;
  for (const Json& value : list) {
    DocumentSet& set = sets.emplace_back(document_set_from_json(value));
    own_file(set) = folder / own_file(set);
    const std::string checksum = value.at("checksum");
    if (file_content_hash(own_file(set)) != checksum) refuse("{}: is damaged", own_file(set));
    for (Path& shard : set.shards) {
      shard = folder / shard;
      if (!find_intact_shard(shard, /*thorough=*/true)) refuse("{}: is damaged", shard);
    }
  }
  return sets;
}

void store(const std::vector<Dealt>& results, const Path& folder) {
  Json pools = Json::array();
  for (const Dealt& dealt : results) {
    pools.push_back({{"training", stored_sets(dealt.training)},
                     {"validation", stored_sets(dealt.validation)},
                     {"empty", dealt.empty},
                     {"duplicates", dealt.duplicates},
                     {"held_elsewhere", dealt.held_elsewhere},
                     {"eos_added", dealt.eos_added},
                     {"truncated", dealt.truncated},
                     {"nothing_to_learn", dealt.nothing_to_learn}});
  }
  BufferedFile file(folder / kSummaryName);
  file.write(json_line({{"version", kDealVersion}, {"pools", pools}}) + "\n");
  file.commit();
}

// Empty if any part is missing or damaged.
std::vector<Dealt> load(const Path& folder) try {
  const Json summary = read_json_object(folder / kSummaryName);
  std::vector<Dealt> results;
  for (const Json& pool : summary.at("pools")) {
    results.push_back({.training = load_sets(pool.at("training"), folder),
                       .validation = load_sets(pool.at("validation"), folder),
                       .empty = pool.at("empty"),
                       .duplicates = pool.at("duplicates"),
                       .held_elsewhere = pool.at("held_elsewhere"),
                       .eos_added = pool.at("eos_added"),
                       .truncated = pool.at("truncated"),
                       .nothing_to_learn = pool.at("nothing_to_learn")});
  }
  return results;
} catch (const InputError&) {
  return {};
} catch (const Json::exception&) {
  return {};
}

}  // namespace

std::vector<Dealt> deal(const std::vector<Pool>& pools, const Vocabulary& vocabulary, const Path& cache,
                        int64_t threads) {
  const Path folder = cache / "sets" / key_of(pools, vocabulary);
  std::vector<Dealt> results = load(folder);
  if (results.size() != pools.size()) {
    create_folder(folder);
    const FileLock lock = FileLock::acquire(folder / "lock");
    results = load(folder);
    if (results.size() != pools.size()) {
      results = deal_afresh(pools, {.vocabulary = vocabulary, .folder = folder, .threads = threads});
      store(results, folder);
    }
  }
  for (size_t i = 0; i < pools.size(); ++i) {
    for (DocumentSet& set : results[i].training) {
      for (const PoolShard& shard : pools[i].shards) set.shards.push_back(shard.prefix);
    }
  }
  return results;
}

}  // namespace keel
