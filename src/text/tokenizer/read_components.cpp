// From the JSON of each component to its steps.
#include "base/error.h"
#include "base/json.h"
#include "base/suggest.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

constexpr size_t kMaxComponents = 32;

// A JSON value that knows where it stands, for messages.
class Node {
 public:
  Node(const Json* value, std::string place) : value_(value), place_(std::move(place)) {}

  const std::string& place() const { return place_; }
  bool is_set() const { return value_ != nullptr && !value_->is_null(); }

  Node operator[](const std::string& key) const {
    const Json& object = expect(is_set() && value_->is_object(), "an object");
    const auto found = object.find(key);
    return {found == object.end() ? nullptr : &*found, place_.empty() ? key : place_ + "." + key};
  }

  std::vector<Node> items() const {
    std::vector<Node> nodes;
    for (const Json& item : expect(is_set() && value_->is_array(), "a list")) {
      nodes.emplace_back(&item, fmt::format("{}[{}]", place_, nodes.size()));
    }
    return nodes;
  }

  const std::string& text() const {
    return expect(is_set() && value_->is_string(), "a string").get_ref<const std::string&>();
  }
  const std::string& character() const {
    expect(!text().empty() && character_at(text(), 0).bytes == text().size(), "one character");
    return text();
  }
  bool flag(bool otherwise) const {
    return is_set() ? expect(value_->is_boolean(), "true or false").get<bool>() : otherwise;
  }
  TokenId number() const {
    const bool fits = is_set() && value_->is_number_unsigned() && value_->get<uint64_t>() <= kMaxTokenId;
    return expect(fits, fmt::format("a whole number from 0 to {}", kMaxTokenId)).get<TokenId>();
  }
  bool is_zero() const { return value_->is_number() && value_->get<double>() == 0; }

  // The index of this string among `choices`.
  size_t choice(const std::vector<std::string>& choices) const {
    const size_t index = std::ranges::find(choices, text()) - choices.begin();
    if (index == choices.size()) unsupported("Keel reads " + list_choices(choices));
    return index;
  }
  const std::string& one_of(const std::vector<std::string>& choices) const {
    choice(choices);
    return text();
  }

  [[noreturn]] void unsupported(std::string_view way_out) const {
    refuse("{} = {} is not supported; {}", place_, shown(), way_out);
  }

 private:
  std::string shown() const {
    return value_ == nullptr ? "missing" : fmt::format("{:.80}", json_line(*value_));
  }

  const Json& expect(bool holds, std::string_view wanted) const {
    if (!holds)
      refuse("{} is {}, and must be {}; repair the file or fetch it again", place_, shown(), wanted);
    return *value_;
  }

  const Json* value_;
  std::string place_;
};

void add_components(const Node& node, const std::string& key, std::vector<Node>& components) {
  if (node["type"].text() != "Sequence") return components.push_back(node);
  for (const Node& item : node[key].items()) add_components(item, key, components);
}

// The components of `node` in order, with each Sequence, whose list is under `key`, opened.
std::vector<Node> flatten(const Node& node, const std::string& key) {
  std::vector<Node> components;
  if (node.is_set()) add_components(node, key, components);
  if (components.size() > kMaxComponents) {
    refuse("{} has {} steps, and may have at most {}; remove some", node.place(), components.size(),
           kMaxComponents);
  }
  return components;
}

Pattern read_pattern(const Node& component) {
  const Node pattern = component["pattern"];
  return pattern["Regex"].is_set() ? Pattern::regex(pattern["Regex"].text())
                                   : Pattern::literal(pattern["String"].text());
}

void read_normalizer(const Node& node, std::vector<NormalizerStep>& steps) {
  using Kind = NormalizerStep::Kind;
  // In the order of Kind.
  const auto kind = static_cast<Kind>(
      node["type"].choice({"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Prepend", "Replace", "Strip"}));
  if (kind == Kind::kPrepend) {
    steps.push_back({kind, node["prepend"].text()});
  } else if (kind == Kind::kReplace) {
    steps.push_back({kind, node["content"].text(), read_pattern(node)});
  } else if (kind == Kind::kStripLeft) {
    if (node["strip_left"].flag(true)) steps.push_back({Kind::kStripLeft});
    if (node["strip_right"].flag(true)) steps.push_back({Kind::kStripRight});
  } else {
    steps.push_back({kind});
  }
}

SplitBehavior read_behavior(const Node& component) {
  if (!component["behavior"].is_set()) return SplitBehavior::kIsolated;
  return static_cast<SplitBehavior>(component["behavior"].choice(
      {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"}));
}

std::string read_prepend_scheme(const Node& metaspace) {
  const Node scheme = metaspace["prepend_scheme"];
  const std::string name = scheme.is_set() ? scheme.one_of({"always", "first", "never"}) : "always";
  if (name != "never" && !metaspace["add_prefix_space"].flag(true)) {
    metaspace["add_prefix_space"].unsupported("set prepend_scheme = \"never\" beside it");
  }
  return name;
}

// With `keep_spaces`, a space stands for the replacement from here on, in place of the other way round.
void read_metaspace(const Node& node, bool keep_spaces, Tables& tables) {
  std::string from = " ";
  std::string to = node["replacement"].character();
  if (keep_spaces) {
    tables.model.spelling.space = to;
    std::swap(from, to);
  }
  std::vector<PreTokenizerStep>& steps = tables.pre_tokenizer;
  steps.emplace_back(NormalizerStep{NormalizerStep::Kind::kReplace, to, Pattern::literal(from)});
  const std::string scheme = read_prepend_scheme(node);
  if (scheme == "first") tables.marks_opening = true;
  if (scheme != "never") steps.emplace_back(PrefixStep{to, scheme == "first"});
  if (node["split"].flag(true))
    steps.emplace_back(SplitStep{Pattern::literal(to), SplitBehavior::kMergedWithNext});
}

void read_pre_tokenizer(const Node& node, bool is_last, Tables& tables) {
  std::vector<PreTokenizerStep>& steps = tables.pre_tokenizer;
  const std::string type = node["type"].one_of({"ByteLevel", "Metaspace", "Split", "Digits", "Punctuation",
                                                "Whitespace", "WhitespaceSplit", "CharDelimiterSplit"});
  if (type == "ByteLevel") {
    if (node["add_prefix_space"].flag(true)) steps.emplace_back(PrefixStep{" "});
    if (node["use_regex"].flag(true))
      steps.emplace_back(SplitStep{Pattern::regex(std::string(kGpt2Pattern))});
    tables.model.spelling.byte_level = is_last;
    if (!is_last) steps.emplace_back(ByteLevelStep{});
  } else if (type == "Metaspace") {
    read_metaspace(node, is_last, tables);
  } else if (type == "Split") {
    steps.emplace_back(SplitStep{read_pattern(node), read_behavior(node), node["invert"].flag(false)});
  } else if (type == "Digits") {
    const bool alone = node["individual_digits"].flag(false);
    steps.emplace_back(SplitStep{Pattern::character_of(kNumericClass),
                                 alone ? SplitBehavior::kIsolated : SplitBehavior::kContiguous});
  } else if (type == "Punctuation") {
    steps.emplace_back(SplitStep{Pattern::character_of(kPunctuationClass), read_behavior(node)});
  } else if (type == "Whitespace") {
    steps.emplace_back(SplitStep{Pattern::words_and_signs(), SplitBehavior::kRemoved, true});
  } else if (type == "WhitespaceSplit") {
    steps.emplace_back(SplitStep{Pattern::character_of(kSpaceClass), SplitBehavior::kRemoved});
  } else {
    steps.emplace_back(SplitStep{Pattern::literal(node["delimiter"].character()), SplitBehavior::kRemoved});
  }
}

void read_template(const Node& node, Tables& tables) {
  int texts = 0;
  for (const Node& item : node["single"].items()) {
    if (item["Sequence"].is_set()) {
      item["Sequence"]["id"].one_of({"A"});
      ++texts;
      continue;
    }
    for (const Node& id : node["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].items()) {
      (texts == 0 ? tables.ids_before : tables.ids_after).push_back(id.number());
    }
  }
  if (texts != 1) node["single"].unsupported("it must hold the text exactly once");
}

void read_post_processor(const Node& node, Tables& tables) {
  const std::string type =
      node["type"].one_of({"ByteLevel", "TemplateProcessing", "RobertaProcessing", "BertProcessing"});
  if (type == "ByteLevel") return;  // it changes offsets only
  if (!tables.ids_before.empty() || !tables.ids_after.empty()) {
    node["type"].unsupported("only one post-processor may add tokens");
  }
  if (type == "TemplateProcessing") return read_template(node, tables);
  for (const auto& [key, ids] : {std::pair{"cls", &tables.ids_before}, std::pair{"sep", &tables.ids_after}}) {
    const std::vector<Node> token_and_id = node[key].items();
    if (token_and_id.size() != 2) node[key].unsupported("it must be a token and its id");
    ids->push_back(token_and_id[1].number());
  }
}

DecoderStep read_decoder(const Node& node) {
  using Kind = DecoderStep::Kind;
  // In the order of Kind, after the first.
  DecoderStep step{static_cast<Kind>(
      1 + node["type"].choice({"ByteLevel", "ByteFallback", "Fuse", "Metaspace", "Replace", "Strip"}))};
  if (step.kind == Kind::kMetaspace) {
    step.pattern = Pattern::literal(node["replacement"].character());
    step.start = read_prepend_scheme(node) == "never" ? 0 : 1;
  } else if (step.kind == Kind::kReplace) {
    step.pattern = read_pattern(node);
    step.content = node["content"].text();
  } else if (step.kind == Kind::kStrip) {
    step.content = node["content"].character();
    step.start = node["start"].number();
    step.stop = node["stop"].number();
  }
  return step;
}

void read_model_options(const Node& node, BpeModel& model) {
  if (node["type"].is_set()) node["type"].one_of({"BPE"});
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (node[key].is_set() && !node[key].text().empty())
      node[key].unsupported("use a vocabulary without one");
  }
  if (node["dropout"].is_set() && !node["dropout"].is_zero()) {
    node["dropout"].unsupported("it makes the ids random, so set it to null");
  }
  // These two were read already, and only empty stand-ins are left of them.
  if (model.vocabulary.count() == 0) refuse("model.vocab lists no tokens; repair the file or fetch it again");
  if (!node["merges"].items().empty()) node["merges"].unsupported("write its key without escapes");
  if (node["unk_token"].is_set()) model.unknown_token = node["unk_token"].text();
  model.fuse_unknown = node["fuse_unk"].flag(false);
  model.byte_fallback = node["byte_fallback"].flag(false);
  model.ignore_merges = node["ignore_merges"].flag(false);
}

AddedToken read_added_token(const Node& node) {
  if (node["content"].text().size() > kMaxAddedTokenBytes) {
    node["content"].unsupported(fmt::format("an added token may have at most {} bytes", kMaxAddedTokenBytes));
  }
  const bool special = node["special"].flag(false);
  return {.content = node["content"].text(),
          .id = node["id"].number(),
          .single_word = node["single_word"].flag(false),
          .strip_left = node["lstrip"].flag(false),
          .strip_right = node["rstrip"].flag(false),
          .normalized = node["normalized"].flag(!special),
          .special = special};
}

}  // namespace

std::vector<AddedToken> read_components(const Json& json, Tables& tables) {
  const Node file(&json, "");
  if (file["version"].is_set()) file["version"].one_of({"1.0"});
  read_model_options(file["model"], tables.model);
  for (const Node& node : flatten(file["normalizer"], "normalizers"))
    read_normalizer(node, tables.normalizer);
  const std::vector<Node> pre_tokenizers = flatten(file["pre_tokenizer"], "pretokenizers");
  for (const Node& node : pre_tokenizers) read_pre_tokenizer(node, &node == &pre_tokenizers.back(), tables);
  for (const Node& node : flatten(file["post_processor"], "processors")) read_post_processor(node, tables);
  for (const Node& node : flatten(file["decoder"], "decoders")) tables.decoder.push_back(read_decoder(node));
  if (!file["decoder"].is_set()) tables.decoder.push_back({DecoderStep::Kind::kJoinWithSpaces});
  for (const char* key : {"truncation", "padding"}) {
    if (!file[key].is_set()) continue;
    tables.warnings.push_back(
        fmt::format("its saved {0} is ignored, as transformers ignores it, so documents keep their length; "
                    "set \"{0}\" to null to say so",
                    key));
  }
  std::vector<AddedToken> added;
  if (file["added_tokens"].is_set()) {
    for (const Node& node : file["added_tokens"].items()) added.push_back(read_added_token(node));
  }
  return added;
}

}  // namespace keel::bpe
