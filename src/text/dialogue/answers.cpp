#include "text/dialogue/answers.h"

#include <algorithm>
#include <ranges>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "base/search.h"
#include "base/strings.h"
#include "text/dialogue/marks.h"
#include "text/dialogue/turns.h"

namespace keel {
namespace {

using Kind = Mark::Kind;
using Place = MarkedText::Place;

struct Match {
  size_t bytes = 0;
  bool is_whole = false;
};

// How much of the start of `text` is `prompt`, whatever white space either has.
Match match_prompt(std::string_view prompt, std::string_view text) {
  const auto is_space = [](std::string_view some) {
    return !some.empty() && trimmed(some.substr(0, 1)).empty();
  };
  size_t matched = 0;
  for (size_t at = 0; !prompt.empty();) {
    if (at < text.size() && text[at] == prompt[0]) {
      matched = ++at;
      prompt.remove_prefix(1);
    } else if (is_space(prompt)) {
      prompt.remove_prefix(1);
    } else if (is_space(text.substr(at))) {
      ++at;
    } else {
      // Half of a tag, or of a character, is a chance likeness.
      const size_t bracket = text.substr(0, matched).find_last_of("<>");
      if (bracket != kNone && text[bracket] == '<') matched = bracket;
      while (matched > 0 && matched < text.size() && (text[matched] & 0xC0) == 0x80) --matched;
      return {matched, false};
    }
  }
  return {matched, true};
}

// Where a turn's marks came out first.
struct Anchors {
  size_t content = kNone;  // its start
  size_t first = kNone;
  size_t last = 0;
  size_t result = kNone;          // which the others do not count
  std::optional<Place> last_own;  // the call's if it has one, else that of the content's end
  bool has_marks = false;
};

[[noreturn]] void refuse_dropped(const Mark& mark, const Json& messages) {
  constexpr std::string_view kOther = "Set data.chat_template to a template that writes";
  if (mark.message == kNone) {
    refuse(R"(the chat template leaves out the record's "{}". {} them, or remove them)",
           mark.kind == Kind::kTools ? "tools" : "documents", kOther);
  }
  const size_t turn = mark.message + 1;
  if (mark.kind == Kind::kTools) {
    refuse(
        R"(the chat template leaves out the tools in turn {}. {} them, or move them to the record's "tools")",
        turn, kOther);
  }
  if (mark.kind == Kind::kThought || mark.kind == Kind::kBegin) {
    refuse(
        R"(the chat template leaves out the reasoning of turn {}, so it would not be trained. {} it, remove the )"
        R"(reasoning, or give the turn "weight": 0)",
        turn, kOther);
  }
  const std::string role = messages[mark.message].at("role");
  if (mark.kind == Kind::kCall)
    refuse("the chat template leaves out the calls of turn {}. {} them", turn, kOther);
  refuse("the chat template leaves out the {} of turn {}, whose role is {}. {} it, or {}",
         mark.kind == Kind::kResult ? "result" : "text", turn, quote(role), kOther,
         role == "system" || role == "developer" ? "move it into the user's turn" : "remove it");
}

}  // namespace

class AnswerFinder::Search {
 public:
  Search(const AnswerFinder& finder, const Json& dialogue, const TokensAsText& as_text,
         RenderedDialogue& result)
      : finder_(finder),
        messages_(dialogue.at("messages")),
        as_text_(as_text.where),
        result_(result),
        text_(result.text),
        marked_(finder.format_, dialogue, result.text),
        anchors_(messages_.size()) {
    std::vector<size_t> firsts(marked_.marks().size(), kNone);
    for (const Place& place : marked_.places()) firsts[place.mark] = std::min(firsts[place.mark], place.at);
    for (size_t i = 0; i < firsts.size(); ++i) {
      const Mark& mark = marked_.marks()[i];
      if (mark.message != kNone && mark.kind != Kind::kResult) anchors_[mark.message].has_marks = true;
      if (firsts[i] != kNone) {
        anchor(i, firsts[i]);
      } else if (marked_.is_used(i)) {
        check_dropped(mark);
      }
    }
  }

  void run() {
    for (size_t turn = 0; turn < messages_.size(); ++turn) {
      if (!is_to_be_learned(turn)) continue;
      const size_t begin = std::min(find_begin(turn), anchors_[turn].first);
      if (begin == kNone || (!result_.answers.empty() && begin < result_.answers.back().end))
        refuse_lost(turn);
      const std::optional<Answer> before = find_before_results(turn, begin);
      result_.answers.push_back(before ? *before : find_end(turn, begin));
      if (!before || anchors_[turn].last <= before->end) continue;
      // Gemma 4 writes a turn's text after the results of its calls.
      const size_t content = anchors_[turn].content;
      if (content == kNone || content < before->end) refuse_lost(turn);
      result_.answers.push_back(find_end(turn, content, /*may_go_on=*/true));
    }
  }

 private:
  [[noreturn]] static void refuse_lost(size_t turn) {
    refuse("turn {} cannot be found in what the chat template writes. Choose another template", turn + 1);
  }

  void anchor(size_t index, size_t at) {
    const Mark& mark = marked_.marks()[index];
    if (mark.message == kNone) return;
    Anchors& anchors = anchors_[mark.message];
    if (mark.kind == Kind::kResult) {
      anchors.result = at;
      if (!is_result(messages_[mark.message])) return;
    }
    if (mark.kind == Kind::kBegin) anchors.content = at;
    if (mark.kind == Kind::kEnd || mark.kind == Kind::kCall) anchors.last_own = {index, at};
    anchors.first = std::min(anchors.first, at);
    anchors.last = std::max(anchors.last, at);
  }

  void check_dropped(const Mark& mark) {
    if (mark.kind == Kind::kBegin) {
      // The marks in the reasoning tell whether that was kept, and the one at the end whether the answer was.
      const auto is_end = [&](const Place& place) {
        const Mark& other = marked_.marks()[place.mark];
        return other.message == mark.message && other.kind == Kind::kEnd;
      };
      if (starts_with_thought_tag(messages_[mark.message]["content"].get_ref<const std::string&>()) ||
          std::ranges::none_of(marked_.places(), is_end))
        return;
    }
    const bool is_reasoning = mark.kind == Kind::kBegin || mark.kind == Kind::kThought;
    if (!is_reasoning || is_to_be_learned(mark.message)) refuse_dropped(mark, messages_);
    result_.is_partial = true;
  }

  bool is_to_be_learned(size_t turn) const {
    const Json& message = messages_[turn];
    return message.at("role") == "assistant" && anchors_[turn].has_marks &&
           message.value("weight", Json()) != 0;
  }

  // The last place of a mark that is not after `limit`.
  size_t place_before(size_t mark, size_t limit) const {
    for (const Place& place : std::views::reverse(marked_.places())) {
      if (place.mark == mark && place.at <= limit) return place.at;
    }
    return kNone;
  }

  // The end of the generation prompt for `turn`, and the offset in the text with which that lines up.
  std::optional<std::pair<std::string, size_t>> find_prompt(size_t turn) {
    if (turn == 0) return std::nullopt;
    const bool follows_user = messages_[turn - 1].at("role") == "user" && anchors_[turn - 1].first != kNone;
    if (follows_user && after_user_) return std::pair(*after_user_, anchors_[turn - 1].last);
    const std::optional<MarkedText> prompt = marked_.prompt(turn);
    if (!prompt) return std::nullopt;
    for (const Place& place : std::views::reverse(prompt->places)) {
      const size_t at = place_before(place.mark, anchors_[turn].first);
      if (at == kNone) continue;
      std::string rest = prompt->text.substr(place.at);
      if (follows_user && at == anchors_[turn - 1].last) after_user_ = rest;
      return std::pair(std::move(rest), at);
    }
    return std::pair(prompt->text, size_t{0});
  }

  size_t find_begin(size_t turn) {
    const size_t content = anchors_[turn].content;
    const auto prompt = find_prompt(turn);
    if (!prompt) return content;
    const Match match = match_prompt(prompt->first, text_.substr(prompt->second));
    const size_t begin = prompt->second + match.bytes;
    const auto is_there = [&](const char* key) { return messages_[turn].contains(key); };
    const bool is_plain = std::ranges::none_of(
        std::array{"tool_calls", "reasoning_content", "thinking", "reasoning"}, is_there);
    if (content == kNone || content < begin || !is_plain) return begin;
    // What follows a whole prompt is for the model to write, such as an empty thought. Else it is the header.
    const bool is_blank = trimmed(text_.substr(begin, content - begin)).empty();
    return is_blank || (match.is_whole && finder_.has_generation_prompt_) ? begin : content;
  }

  // The answer that the first marker between `from` and `limit` ends, if there is one.
  Answer until_marker(size_t begin, size_t from, size_t limit) const {
    Answer answer{.begin = begin, .marker = kNone};
    for (const auto& [marker, id] : finder_.markers_) {
      size_t at = text_.substr(0, limit).find(marker, from);
      while (at < as_text_.size() && as_text_.substr(at, marker.size()).find(char{1}) != kNone)
        at = text_.substr(0, limit).find(marker, at + 1);
      if (at < answer.marker) answer = {begin, at, at + marker.size(), id};
    }
    return answer;
  }

  // Some templates write tools' results within the assistant's turn. Gives the part before them, which ends
  // where the text departs from that of a dialogue with no results yet.
  std::optional<Answer> find_before_results(size_t turn, size_t begin) const {
    const Anchors& anchors = anchors_[turn];
    const bool is_next = turn + 1 < messages_.size() && is_result(messages_[turn + 1]);
    if (!anchors.last_own || !(is_next || messages_[turn].contains("tool_responses"))) return std::nullopt;
    const auto [mark, from] = *anchors.last_own;
    const size_t result = std::min(anchors.result, is_next ? anchors_[turn + 1].result : kNone);
    if (result < from) refuse_lost(turn);
    const Answer closed = until_marker(begin, from, result);
    if (closed.marker_id && result != kNone) return closed;

    const std::optional<MarkedText> unanswered = marked_.before_results(turn);
    if (!unanswered) refuse_lost(turn);
    const auto place = std::ranges::find(unanswered->places, mark, &Place::mark);
    if (place == unanswered->places.end()) refuse_lost(turn);
    const std::string_view rest = std::string_view(unanswered->text).substr(place->at);
    const size_t end = std::min(from + match_prompt(rest, text_.substr(from)).bytes, result);
    return closed.marker <= end ? closed : Answer{begin, end, end};
  }

  Answer close_last_turn(size_t begin, const Closing& closing) {
    std::string& text = result_.text;
    if (text.ends_with(closing.replaced)) text.resize(text.size() - closing.replaced.size());
    text_ = text += closing.text;
    const size_t marker = text.size() - finder_.format_.tokenizer().spelling(closing.id).size();
    return {std::min(begin, marker), marker, text.size(), closing.id};
  }

  // With `may_go_on`, the text may run into the assistant's next turn, which then ends both.
  Answer find_end(size_t turn, size_t begin, bool may_go_on = false) {
    const size_t from = std::max(begin, anchors_[turn].last);
    size_t limit = text_.size();
    for (const Anchors& later : std::span(anchors_).subspan(turn + 1)) {
      if (later.first > from) limit = std::min(limit, later.first);
    }
    size_t next = turn + 1;
    while (next < messages_.size() && is_result(messages_[next])) ++next;
    may_go_on = may_go_on && next < messages_.size() && is_to_be_learned(next);
    if (may_go_on) limit = std::min(limit, anchors_[next].first);
    if (const Answer answer = until_marker(begin, from, limit); answer.marker_id) return answer;
    if (may_go_on) return {begin, from, from};
    if (turn + 1 == messages_.size()) {
      const bool has_calls = messages_[turn].contains("tool_calls");
      const TurnEnd& end = finder_.format_.turn_end();
      if (const std::optional<Closing>& closing = has_calls ? end.after_calls : end.after_answer)
        return close_last_turn(begin, *closing);
      // Gemma 4 ends a last call with the marker that awaits its result.
      if (has_calls && text_.ends_with('>')) return {begin, text_.size(), text_.size()};
    }
    refuse(
        "the chat template writes {} after turn {}, with no {} that could stop the model. Add that to the "
        "template",
        quote(text_.substr(from, limit - from)), turn + 1, quote(finder_.format_.turn_end().marker));
  }

  const AnswerFinder& finder_;
  const Json& messages_;
  std::string_view as_text_;
  RenderedDialogue& result_;
  std::string_view text_;
  MarkedDialogue marked_;
  std::vector<Anchors> anchors_;           // by turn
  std::optional<std::string> after_user_;  // from the end of a user's content to that of the prompt
};

AnswerFinder::AnswerFinder(ChatFormat format) : format_(std::move(format)) {
  for (const std::vector<TokenId>* ids : {&format_.stop_ids(), &format_.turn_end().ids}) {
    for (const TokenId id : *ids) {
      std::string marker = format_.tokenizer().spelling(id);
      if (!marker.empty()) markers_.emplace_back(std::move(marker), id);
    }
  }
  const Json question = {{"messages", Json::array({{{"role", "user"}, {"content", "?"}}})}};
  const std::optional<std::string> prompted = format_.try_render(question, /*add_generation_prompt=*/true);
  const std::optional<std::string> bare = format_.try_render(question);
  has_generation_prompt_ =
      prompted && bare ? prompted != bare : contains(format_.source(), "add_generation_prompt");
}

RenderedDialogue AnswerFinder::find(const Json& dialogue, std::string text,
                                    const TokensAsText& as_text) const {
  RenderedDialogue result{.text = std::move(text)};
  Search(*this, dialogue, as_text, result).run();
  return result;
}

}  // namespace keel
