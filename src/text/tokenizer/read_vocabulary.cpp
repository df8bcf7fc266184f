// The only file here that includes simdjson, which is slow to compile.
#include <simdjson.h>

#include "base/error.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

namespace json = simdjson::ondemand;
constexpr int kMaxKeys = 256;
static_assert(kJsonPaddingBytes >= simdjson::SIMDJSON_PADDING);

// Most strings have no escape, and are used where they lie.
std::string_view text_of(json::value value) {
  const std::string_view raw = value.raw_json_token();
  if (raw.starts_with('"')) {
    for (size_t at = 1; at < raw.size() && raw[at] != '\\'; ++at) {
      if (raw[at] == '"') return raw.substr(1, at - 1);
    }
  }
  return value.get_string();
}

void read_tokens(json::object tokens, Vocabulary& vocabulary) {
  for (json::field field : tokens) {
    std::string_view token = field.escaped_key();
    if (token.find('\\') != std::string_view::npos) token = field.unescaped_key(false);
    int64_t id = 0;
    if (field.value().get(id) != simdjson::SUCCESS) {
      refuse("the id of the token {:?} is not a whole number; repair the file or fetch it again", token);
    }
    vocabulary.add(token, id);
  }
}

// Turns pairs of spellings into ids, a batch at a time so that the searches wait for memory together.
class MergeResolver {
 public:
  explicit MergeResolver(const Vocabulary& vocabulary) : vocabulary_(&vocabulary) {
    merges_.reserve(2 * vocabulary.count());
  }

  void add(std::string_view left, std::string_view right) {
    std::string& joined = joined_[waiting_ / 3];
    joined.assign(left).append(right);
    for (const std::string_view spelling : {left, right, std::string_view(joined)})
      spellings_[waiting_++] = spelling;
    if (waiting_ == spellings_.size()) resolve();
  }

  std::vector<Merge> finish() {
    resolve();
    return std::move(merges_);
  }

 private:
  void resolve() {
    const size_t count = std::exchange(waiting_, 0);
    if (merges_.size() + count / 3 > MergeTable::kMaxMerges) {
      refuse("there are more than {} merges; use a smaller vocabulary", MergeTable::kMaxMerges);
    }
    std::array<TokenId, Vocabulary::kSideBySide> ids;
    vocabulary_->find_all(std::span(spellings_).first(count), ids);
    for (size_t at = 0; at < count; ++at) {
      if (ids[at] == kNoToken) {
        refuse(
            "merge {} joins {:?} and {:?}, but {:?} is not in the vocabulary; repair the file or fetch it "
            "again",
            merges_.size() + at / 3 + 1, spellings_[at / 3 * 3], spellings_[at / 3 * 3 + 1], spellings_[at]);
      }
    }
    for (size_t at = 0; at < count; at += 3) merges_.push_back({ids[at], ids[at + 1], ids[at + 2]});
  }

  const Vocabulary* vocabulary_;
  std::array<std::string_view, Vocabulary::kSideBySide> spellings_;  // three for each merge
  std::array<std::string, Vocabulary::kSideBySide / 3> joined_;
  size_t waiting_ = 0;
  std::vector<Merge> merges_;
};

// A merge is a pair of strings, or in older files one string with a space between the two.
std::vector<Merge> read_merges(json::array list, const Vocabulary& vocabulary) {
  MergeResolver resolver(vocabulary);
  size_t number = 0;
  for (json::value merge : list) {
    ++number;
    std::array<std::string_view, 2> parts;
    size_t count = 0;
    if (merge.type() == json::json_type::array) {
      for (auto part : merge.get_array()) parts[count++ % 2] = text_of(part.value());
    } else {
      const std::string_view line = text_of(merge);
      if (line.starts_with("#version")) continue;
      const size_t space = line.find(' ');
      parts = {line.substr(0, space), line.substr(space + 1)};
      count = 1 + std::ranges::count(line, ' ');
    }
    if (count != 2) refuse("merge {} has {} parts, not 2; repair the file or fetch it again", number, count);
    resolver.add(parts[0], parts[1]);
  }
  return resolver.finish();
}

void copy_field(json::field& field, std::string& rest) {
  const std::string_view key = field.escaped_key();
  rest += fmt::format("\"{}\":{},", key, field.value().raw_json().value());
}

void close_object(std::string& rest) {
  if (rest.back() == ',') rest.pop_back();
  rest += '}';
}

// Leaves empty stand-ins for the two in `rest`. Returns whether the merges came first and are yet to be read.
bool read_model(json::object fields, BpeModel& model, std::string& rest) {
  bool has_tokens = false;
  bool merges_wait = false;
  // With a prefix the merges are spelled in another way. It is refused later, by name.
  bool prefixed = false;
  rest += "\"model\":{";
  for (json::field field : fields) {
    const std::string_view key = field.escaped_key();
    const json::json_type type = field.value().type();
    if (key == "vocab" && type == json::json_type::object) {
      read_tokens(field.value().get_object(), model.vocabulary);
      model.vocabulary.index();
      has_tokens = true;
      rest += "\"vocab\":{},";
    } else if (key == "merges" && type == json::json_type::array) {
      merges_wait = !has_tokens;
      if (has_tokens && !prefixed)
        model.merges = MergeTable(read_merges(field.value().get_array(), model.vocabulary));
      rest += "\"merges\":[],";
    } else {
      if (key == "continuing_subword_prefix" && type == json::json_type::string) {
        prefixed = !field.value().raw_json_token().starts_with("\"\"");
      }
      copy_field(field, rest);
    }
  }
  close_object(rest);
  rest += ',';
  return merges_wait && has_tokens && !prefixed;
}

}  // namespace

std::string read_vocabulary(std::string_view text, BpeModel& model) {
  try {
    json::parser parser;
    json::document document = parser.iterate(text.data(), text.size(), text.size() + kJsonPaddingBytes);
    std::string rest = "{";
    bool has_model = false;
    bool merges_wait = false;
    int keys = 0;
    for (json::field field : document.get_object()) {
      if (++keys > kMaxKeys)
        refuse("has more than {} keys, so it is no tokenizer; check that it is the right file", kMaxKeys);
      if (field.escaped_key() == "model" && field.value().type() == json::json_type::object) {
        if (std::exchange(has_model, true)) refuse("there are two models; remove one");
        merges_wait = read_model(field.value().get_object(), model, rest);
      } else {
        copy_field(field, rest);
      }
    }
    if (!document.at_end()) return {};
    if (merges_wait)
      model.merges =
          MergeTable(read_merges(document.at_pointer("/model/merges").get_array(), model.vocabulary));
    close_object(rest);
    return rest;
  } catch (const simdjson::simdjson_error& error) {
    if (error.error() == simdjson::MEMALLOC) throw std::bad_alloc();
    return {};
  }
}

bool is_valid_utf8(std::string_view text) { return simdjson::validate_utf8(text.data(), text.size()); }

}  // namespace keel::bpe
