#include "judge/tasks/task_layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/replace_all.h"
#include "base/strings.h"
#include "text/template/values/characters.h"

namespace keel {
namespace {

using Wording = TaskLayout::Wording;
using Names = std::vector<std::string>;

struct Published {
  const char* name;
  const char* pattern;
  Names choices;
  const char* gold;
  Wording wording = Wording::kPlain;
  Names also = {};  // other fields that it is known by
};

constexpr const char* kAsked = "Question: {question}\nAnswer:";

// The prompts are those of lm-evaluation-harness, so that scores compare with published ones.
const std::vector<Published> kPublished = {
    {"ARC", kAsked, {"choices.text"}, "answerKey"},
    {"ARC", "Question: {question.stem}\nAnswer:", {"question.choices"}, "answerKey"},
    {"OpenBookQA", "{question_stem}", {"choices.text"}, "answerKey"},
    {"PIQA", "Question: {goal}\nAnswer:", {"sol1", "sol2"}, "label"},
    {"MMLU", "{question}", {"choices"}, "answer", Wording::kMmlu, {"subject"}},
    {"MMLU", "{question}", {"A", "B", "C", "D"}, "answer", Wording::kMmlu},
    {"Global MMLU",
     "{question}",
     {"option_a", "option_b", "option_c", "option_d"},
     "answer",
     Wording::kLettered},
    {"Belebele",
     "{question}",
     {"mc_answer1", "mc_answer2", "mc_answer3", "mc_answer4"},
     "correct_answer_num",
     Wording::kBelebele,
     {"flores_passage"}},
    {"HellaSwag", "{activity_label}: {ctx_a} ", {"endings"}, "label", Wording::kHellaSwag, {"ctx_b"}},
    {"COPA", "{premise}", {"choice1", "choice2"}, "label", Wording::kCopa, {"question"}}};

const Names kUsualQueries = {"query", "prompt", "question"};
const Names kUsualChoices = {"choices", "options"};
const Names kUsualGolds = {"gold", "answerKey", "answer", "label"};
const Names kUsualAnswers = {"answer", "answers", "reference", "references", "target"};

// By XCOPA's languages, and COPA's own.
const std::map<std::string, std::array<std::string, 2>, std::less<>> kConnectors = {
    {"en", {"because", "therefore"}},   {"et", {"sest", "seetõttu"}}, {"ht", {"poukisa", "donk sa"}},
    {"id", {"karena", "maka"}},         {"it", {"perché", "quindi"}}, {"qu", {"imataq", "chaymi"}},
    {"sw", {"kwa sababu", "kwa hiyo"}}, {"ta", {"காரணமாக", "எனவே"}},  {"th", {"เพราะ", "ดังนั้น"}},
    {"tr", {"çünkü", "bu yüzden"}},     {"vi", {"bởi vì", "vì vậy"}}, {"zh", {"因为", "所以"}}};

Names fields_of(const Published& layout) {
  Names fields = FieldPattern(layout.pattern, "").fields();
  for (const Names& more : {layout.choices, layout.also})
    fields.insert(fields.end(), more.begin(), more.end());
  fields.emplace_back(layout.gold);
  return fields;
}

const Published* find_published(const Record& first) {
  if (first.find("query") != nullptr && first.find("gold") != nullptr) return nullptr;
  for (const Published& layout : kPublished) {
    const auto has = [&](const std::string& field) { return first.find(field) != nullptr; };
    if (std::ranges::all_of(fields_of(layout), has)) return &layout;
  }
  return nullptr;
}

FieldPattern chosen_query(const TaskOptions& options) {
  const CorpusOptions& reading = options.reading;
  const std::string setting = option_name(options, "pattern");
  const std::string field = option_name(options, "field");
  const bool has_fields = !reading.fields.empty();
  if (has_fields && options.pattern)
    refuse("{} and {} both choose the query; keep one of them", field, setting);
  if (has_fields) return FieldPattern::of_fields(reading.fields, reading.join, field);
  FieldPattern pattern(options.pattern.value_or(""), setting);
  if (options.pattern && pattern.fields().empty())
    refuse("{} {} names no field; write one as {{name}}", setting, quote(*options.pattern));
  return pattern;
}

// XCOPA's records do not name their language, but its files do: test.it.jsonl, or it/test.parquet.
std::array<std::string, 2> find_connectors(const TaskOptions& options, const Path& file) {
  if (options.connectors.size() == 2) return {options.connectors[0], options.connectors[1]};
  const Path whole = fs::absolute(file).lexically_normal();
  const std::string name = lower_case(whole.filename().native());
  Names codes = options.connectors;
  if (codes.empty()) {
    for (const std::string_view word : split_words(name, "-_. ")) codes.emplace_back(word);
    codes.push_back(whole.parent_path().filename());
    std::erase_if(codes, [](const std::string& code) { return !kConnectors.contains(code); });
    codes.erase(std::ranges::unique(codes).begin(), codes.end());
  }
  if (codes.size() == 1 && kConnectors.contains(codes[0])) return kConnectors.at(codes[0]);
  refuse(
      "{}: COPA needs its language's words for \"because\" and \"therefore\". Give {} those two, such as "
      "weil "
      "and deshalb, or one of {}",
      file, option_name(options, "connectors"), fmt::join(std::views::keys(kConnectors), ", "));
}

std::string stripped(std::string_view text) {
  return std::string(jinja::strip_end(jinja::strip_start(text)));
}

// Takes out the marks of WikiHow's articles, such as [step].
std::string without_marks(std::string_view marked) {
  const std::string whole = replace_all(stripped(marked), " [title]", ". ");
  std::string text;
  size_t open = kNone;  // the line's first bracket that is not closed yet
  for (const char c : whole) {
    if (c == '[' && open == kNone) open = text.size();
    text += c;
    if (c == ']' && open != kNone) text.resize(open);
    if (c == ']' || c == '\n') open = kNone;
  }
  return replace_all(text, "  ", " ");
}

// The model then answers with a letter.
void list_by_letter(TaskItem& item, char mark) {
  if (item.choices.size() > 26) refuse("{}: has more choices than there are letters; keep 26", item.place);
  for (char letter = 'A'; std::string& choice : item.choices) {
    item.query += fmt::format("\n{}{} {}", letter, mark, choice);
    choice = letter++;
  }
  item.query += "\nAnswer:";
}

void join_clauses(const Record& record, const std::array<std::string, 2>& connectors, TaskItem& item) {
  const std::string asked = lower_case(record.label({"question"}));
  if (asked != "cause" && asked != "effect")
    refuse(R"({}: "question" is {}, where COPA has "cause" or "effect". Correct it)", item.place,
           quote(asked));
  item.query = stripped(item.query);
  if (!item.query.empty()) item.query.resize(jinja::previous_character(item.query, item.query.size()));
  item.query += ' ' + connectors[asked == "cause" ? 0 : 1];
  for (std::string& choice : item.choices) {
    if (choice.empty()) continue;
    const std::string_view first = jinja::character_at(choice, 0);
    choice.replace(0, first.size(), jinja::change_case(first, jinja::LetterCase::kLower));
  }
}

}  // namespace

std::vector<std::string> TaskLayout::columns(const TaskOptions& options) {
  Names names = {"text", "id", options.gold.value_or("gold"), options.answer.value_or("answer")};
  const auto add = [&](const Names& more) { names.insert(names.end(), more.begin(), more.end()); };
  for (const Names& more : {chosen_query(options).fields(), options.choices, kUsualQueries, kUsualChoices,
                            kUsualGolds, kUsualAnswers})
    add(more);
  for (const Published& layout : kPublished) add(fields_of(layout));
  std::ranges::sort(names.begin() + 1, names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

TaskLayout::TaskLayout(const TaskOptions& options, const Path& file, const Record& first)
    : query_(chosen_query(options)),
      choices_(options.choices),
      gold_(options.gold.value_or("")),
      gold_as_(options.gold_as),
      answer_(options.answer.value_or("")) {
  if (options.instruction) instruction_.emplace(*options.instruction, option_name(options, "instruction"));
  const bool is_free = options.answer || options.references;
  const Published* published = is_free ? nullptr : find_published(first);
  if (published != nullptr) {
    if (choices_.empty() && options.labels.empty()) choices_ = published->choices;
    if (gold_.empty()) gold_ = published->gold;
    if (!gold_as_ && !options.gold && published->wording == Wording::kBelebele) gold_as_ = "number";
  }
  const bool is_published = published != nullptr && query_.fields().empty();
  if (is_published) {
    query_ = FieldPattern(published->pattern, "the record");
    wording_ = published->wording;
  }
  find_usual_fields(options, first);
  check_found(options, first);

  if (wording_ == Wording::kCopa) {
    connectors_ = find_connectors(options, file);
    note("{}: read as COPA, with {} and {}", file, quote(connectors_[0]), quote(connectors_[1]));
  } else if (!options.connectors.empty()) {
    refuse("{}: {} is only for COPA with its usual prompt; leave it out", file,
           option_name(options, "connectors"));
  } else if (is_published) {
    note("{}: read as {}, with its usual prompt", file, published->name);
  } else if (!has_choices() && !is_free) {
    note("{}: found no choices, so free answers are compared with {}; {} names a field of choices", file,
         quote(answer_), option_name(options, "choices"));
  }
}

void TaskLayout::find_usual_fields(const TaskOptions& options, const Record& first) {
  if (const auto field = first.first_of(kUsualQueries); field && query_.fields().empty())
    query_ = FieldPattern(*field == "question" ? kAsked : '{' + *field + '}', "the record");
  if (options.references && answer_.empty())
    answer_ = query_.fields().size() == 1 ? query_.fields().front() : "text";
  if (!answer_.empty()) return;

  if (const auto field = first.first_of(kUsualChoices); field && choices_.empty() && options.labels.empty())
    choices_ = {*field};
  if (choices_.empty() && options.labels.empty()) {
    if (gold_.empty()) answer_ = first.first_of(kUsualAnswers).value_or("");
  } else if (gold_.empty()) {
    gold_ = first.first_of(kUsualGolds).value_or("gold");
  }
}

void TaskLayout::check_found(const TaskOptions& options, const Record& first) const {
  const auto lacks = [&](std::string_view what, const std::string& cure) {
    refuse("{}: has no {}; found {}. {}. A table's first line must name its columns", first.place, what,
           first.list_fields(), cure);
  };
  const auto name = [&](std::string_view key) { return option_name(options, key); };
  if (query_.fields().empty()) {
    lacks(R"("query")", fmt::format(R"(Make one from those with {}, such as '{}')", name("pattern"),
                                    options.references ? R"(English: {text}\nGerman:)" : R"(Q: {NAME}\nA:)"));
  }
  if (answer_.empty() && choices_.empty() && options.labels.empty()) {
    lacks(
        R"("choices" or "answer")",
        fmt::format("Name the choices' fields with {}, a free answer's with {}, or a file of answers with {}",
                    name("choices"), name("answer"), name("references")));
  }
}

void TaskLayout::word(const Record& record, TaskItem& item) const {
  item.query = query_.fill(record);
  item.opening = trimmed(query_.opening());
  switch (wording_) {
    case Wording::kPlain:
      break;
    case Wording::kLettered:
    case Wording::kMmlu:
      item.query = stripped(item.query);
      list_by_letter(item, '.');
      if (wording_ == Wording::kMmlu) item.topic = replace_all(record.label({"subject"}), "_", " ");
      if (!item.topic.empty()) {
        item.instruction = fmt::format(
            "The following are multiple choice questions (with answers) about {}.\n\n", item.topic);
      }
      break;
    case Wording::kBelebele:
      item.query = fmt::format("P: {}\nQ: {}", record.required_text("flores_passage", "Correct the record"),
                               stripped(item.query));
      list_by_letter(item, ':');
      break;
    case Wording::kHellaSwag:
      item.query += jinja::change_case(record.text("ctx_b").value_or(""), jinja::LetterCase::kCapitalized);
      item.query = without_marks(item.query);
      for (std::string& choice : item.choices) choice = without_marks(choice);
      break;
    case Wording::kCopa:
      join_clauses(record, connectors_, item);
      break;
  }
  if (instruction_) item.instruction = instruction_->fill(record);
}

}  // namespace keel
