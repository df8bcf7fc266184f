#include "judge/tasks/task_file.h"

#include <algorithm>
#include <map>

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/signals.h"
#include "base/strings.h"
#include "judge/tasks/choices.h"
#include "judge/tasks/task_layout.h"

namespace keel {
namespace {

// Each is encoded with the whole prompt.
constexpr int64_t kMostChoices = 1000;

// The record of the references' file for each of `sources`; null where an id has none.
std::vector<const Record*> pair_records(const std::vector<Record>& sources, const std::vector<Record>& others,
                                        const Path& other_file, bool by_line) {
  std::vector<const Record*> pairs;
  if (sources.front().find("id") != nullptr && others.front().find("id") != nullptr) {
    std::map<std::string, const Record*> by_id;
    for (const Record& other : others) {
      const auto [earlier, is_new] = by_id.emplace(other.label({"id"}), &other);
      if (!is_new) {
        refuse("{}: has the id {}, as line {} does; make the ids differ, or remove them to pair by order",
               other.place, quote(earlier->first), earlier->second->line);
      }
    }
    for (const Record& source : sources) {
      const auto found = by_id.find(source.label({"id"}));
      pairs.push_back(found == by_id.end() ? nullptr : found->second);
    }
    return pairs;
  }
  for (size_t i = 0; i < std::min(sources.size(), others.size()); ++i) {
    // An empty line or a bad record in each file would otherwise shift the pairs between them.
    if (by_line && sources[i].line != others[i].line) {
      refuse("{}: has no partner on the same line of the other file; fill that in, or remove both",
             (sources[i].line < others[i].line ? sources[i] : others[i]).place);
    }
    pairs.push_back(&others[i]);
  }
  if (sources.size() != others.size()) {
    refuse(R"({}: has {} references for {} questions; give one for each, or an "id" field in both files)",
           other_file, format_count(std::ssize(others)), format_count(std::ssize(sources)));
  }
  return pairs;
}

class TaskFile {
 public:
  TaskFile(const Path& file, const TaskOptions& options)
      : file_(file),
        options_(options),
        records_(read_records(file, TaskLayout::columns(options), options.reading)),
        layout_(options, file, records_.front()) {}

  bool has_choices() const { return layout_.has_choices(); }

  void read_choice_questions() {
    check_choice_fields();
    check_task_size(file_, std::ssize(records_), std::ssize(options_.labels),
                    option_name(options_, "labels"));
    std::vector<Choices> all(records_.size());
    for_each_sound([&](size_t i) { all[i] = choices_of(records_[i]); });
    std::string kind = layout_.gold_as() ? *layout_.gold_as() : likeliest_gold_kind(all);
    // Only the user can say that they count from 1. To skip the records that show it would misread the rest.
    if (!layout_.gold_as() && kind == "number") {
      kind = "index";
      for (size_t i = 0; i < all.size(); ++i) {
        if (all[i].find_gold("number")) gold_of(records_[i], all[i], kind);
      }
    }
    if (!layout_.gold_as() && kind == "index" && layout_.gold() != "gold") check_golds_are_not_texts(all);
    for_each_sound([&](size_t i) {
      add(records_[i], {.choices = all[i].texts, .gold = gold_of(records_[i], all[i], kind)});
    });
  }

  void read_free_questions(const std::optional<Path>& references) {
    std::vector<Record> others;
    std::vector<const Record*> pairs;
    const bool has_plain_references = references && is_plain_text(*references, options_.reading);
    const std::string field = has_plain_references ? "text" : layout_.answer();
    if (references) {
      CorpusOptions whole = options_.reading;
      whole.fields.clear();
      whole.filter.clear();
      whole.split_by.clear();
      others = read_records(*references, TaskLayout::columns(options_), whole);
      const bool by_line = whole.skip_bad_records || (is_plain_text(file_, whole) && has_plain_references);
      pairs = pair_records(records_, others, *references, by_line);
    }
    for_each_sound([&](size_t i) {
      const Record* holder = references ? pairs[i] : &records_[i];
      if (holder == nullptr) {
        refuse("{}: its id {} is not in {}. Add the reference", records_[i].place,
               quote(records_[i].label({"id"})), references.value_or(""));
      }
      const std::string cure = "Name the reference's with " + option_name(options_, "answer");
      // A text in brackets may be the answer itself, so only a real list counts as several.
      const Json* value = holder->find(field);
      TaskItem item{.references = value != nullptr && value->is_array()
                                      ? texts_in(*holder, field, cure)
                                      : std::vector{holder->required_text(field, cure)}};
      std::erase_if(item.references, [](const std::string& text) { return trimmed(text).empty(); });
      if (item.references.empty()) refuse("{}: {} has no text. Fill it in", holder->place, quote(field));
      add(records_[i], std::move(item));
    });
  }

  std::vector<TaskItem> finish() {
    if (!bad_.empty()) {
      if (items_.empty()) refuse("{}. No record is sound", bad_.begin()->second);
      note("{}: bad records skipped: {}, first at {}", file_, format_count(std::ssize(bad_)),
           bad_.begin()->second);
    }
    return std::move(items_);
  }

 private:
  void for_each_sound(const std::function<void(size_t)>& read) {
    for (size_t i = 0; i < records_.size(); ++i) {
      throw_if_stop_requested();
      try {
        if (!bad_.contains(i)) read(i);
      } catch (const InputError& error) {
        if (!options_.reading.skip_bad_records) throw;
        bad_.emplace(i, error.what());
      }
    }
  }

  std::string choices_cure() const { return "Name the choices' with " + option_name(options_, "choices"); }

  // A record may lack the last of several fields, but one that all lack was misspelt.
  void check_choice_fields() const {
    for (const std::string& field : layout_.choices()) {
      if (std::ranges::none_of(records_, [&](const Record& record) { return record.find(field) != nullptr; }))
        records_.front().required_text(field, choices_cure());
    }
  }

  Choices choices_of(const Record& record) const {
    Choices choices = layout_.choices().empty() ? Choices{options_.labels}
                                                : read_choices(record, layout_.choices(), choices_cure());
    // A choice's own label, as in ARC, counts as its letter.
    if (options_.gold_as.value_or("letter") != "letter") choices.labels.clear();
    if (choices.texts.size() < 2) {
      refuse(R"({}: has {}, and a question needs two or more. Write them as a list, such as ["yes", "no"])",
             record.place,
             choices.texts.empty() ? "no choices" : "the one choice " + quote(choices.texts[0]));
    }
    if (std::ssize(choices.texts) > kMostChoices) {
      refuse("{}: has {} choices, and a question may have at most {}. Keep fewer", record.place,
             format_count(std::ssize(choices.texts)), format_count(kMostChoices));
    }
    if (record.find(layout_.gold()) != nullptr && trimmed(record.text(layout_.gold()).value_or("")).empty()) {
      refuse("{}: {} has no value. Fill it in, or if this split hides its answers, use the validation split",
             record.place, quote(layout_.gold()));
    }
    choices.gold =
        record.required_text(layout_.gold(), "Name the right choice's with " + option_name(options_, "gold"));
    return choices;
  }

  // Such as ratings from 1 to 5, if no question has the 5.
  void check_golds_are_not_texts(std::span<const Choices> all) const {
    const auto is_only_index = [](const Choices& one) {
      return one.find_gold("index") && !one.find_gold("text");
    };
    const auto differs = std::ranges::find_if(
        all, [](const Choices& one) { return one.find_gold("index") != one.find_gold("text"); });
    if (differs == all.end() || std::ranges::any_of(all, is_only_index)) return;
    refuse(
        "{}: {} is {}, and all such numbers in the file are also texts of choices. For the text, {}; for the "
        "index from 0, {}",
        records_[differs - all.begin()].place, quote(layout_.gold()), quote(differs->gold),
        how_to_set(options_.reading, "gold_as", "text"), how_to_set(options_.reading, "gold_as", "index"));
  }

  size_t gold_of(const Record& record, const Choices& choices, const std::string& kind) const {
    if (const std::optional<size_t> index = choices.find_gold(kind)) return *index;
    const size_t count = choices.texts.size();
    std::string cure;
    for (const std::string& other : gold_kinds()) {
      if (cure.empty() && choices.find_gold(other)) {
        cure =
            fmt::format(", or if the whole file {}, {}", other == "number" ? "counts from 1" : "is like this",
                        how_to_set(options_.reading, "gold_as", other));
      }
    }
    refuse("{}: {} is {}, which is not the {} of one of its {} choices. Correct it{}", record.place,
           quote(layout_.gold()), quote(choices.gold),
           kind == "index"    ? "index from 0"
           : kind == "number" ? "number from 1"
                              : kind,
           count, cure);
  }

  void add(const Record& record, TaskItem item) {
    item.place = record.place;
    item.line = record.line;
    if (const std::string& field = options_.reading.split_by; !field.empty())
      item.part = record.label({field});
    layout_.word(record, item);
    if (trimmed(item.query).empty()) refuse("{}: its query is empty. Fill it in", item.place);
    if (const auto empty = std::ranges::find(item.choices, "", trimmed); empty != item.choices.end())
      refuse("{}: choice {} is empty. Fill it in", item.place, empty - item.choices.begin() + 1);
    items_.push_back(std::move(item));
  }

  const Path& file_;
  const TaskOptions& options_;
  std::vector<Record> records_;
  TaskLayout layout_;
  std::vector<TaskItem> items_;
  std::map<size_t, std::string> bad_;  // why, by the record's index
};

}  // namespace

void check_task_size(const Path& file, int64_t questions, int64_t each, const std::string& option) {
  constexpr int64_t kMost = 10'000'000;
  if (questions * each <= kMost) return;
  refuse("{}: {} questions with {} {} each are more than {} in all; use fewer, or split the file", file,
         format_count(questions), format_count(each), option, format_count(kMost));
}

std::vector<TaskItem> read_task_file(const Path& file, const TaskOptions& options,
                                     const std::optional<Path>& references) {
  TaskFile reader(file, options);
  if (reader.has_choices()) {
    reader.read_choice_questions();
  } else {
    reader.read_free_questions(references);
  }
  return reader.finish();
}

}  // namespace keel
