#include "text/assistant_spans.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"

// A turn is what the template wrote while its loop was on that message. Turns are always located in
// the rendering of the whole conversation, since a template may write a turn differently once
// others follow it. Other renderings only tell what a header looks like.
namespace shardwright {
namespace {

using jinja::is_blank;
using jinja::Text;

std::string_view view(const Text& text, Range part) {
  return std::string_view(text.bytes()).substr(part.begin, part.size());
}

void add_joining(std::vector<Range>& ranges, Range next) {
  if (ranges.empty() || ranges.back().end != next.begin) ranges.push_back(next);
  ranges.back().end = next.end;
}

/// Where one message is in a rendering.
struct Places {
  std::vector<Range> passes;      ///< Of loops over the messages, if they wrote more than space.
  std::vector<Range> data;        ///< The message's own text.
  std::vector<Range> generation;  ///< The parts of the passes inside {% generation %}.
};

std::vector<Places> find_places(const Text& text, size_t message_count) {
  std::vector<Places> places(message_count);
  std::vector<Range> tagged_outside_loops;
  for (const auto& [bytes, mark] : text.runs()) {
    if (is_of_message(mark.source)) add_joining(places[message_index(mark.source)].data, bytes);
    if (is_of_message(mark.loop_item)) {
      Places& place = places[message_index(mark.loop_item)];
      add_joining(place.passes, bytes);
      if (mark.generation) add_joining(place.generation, bytes);
    } else if (mark.generation) {
      add_joining(tagged_outside_loops, bytes);
    }
  }
  for (Places& place : places) {
    std::erase_if(place.passes, [&](Range pass) { return is_blank(view(text, pass)); });
    if (!place.passes.empty() || place.data.empty()) continue;
    for (const Range tagged : tagged_outside_loops) {
      if (tagged.contains(place.data.front())) place.passes = place.generation = {tagged};
    }
  }
  return places;
}

/// The length of the longest start of `opening` that `prompt` ends with, unless that is only space.
int64_t overlap(std::string_view prompt, std::string_view opening) {
  while (!prompt.ends_with(opening)) opening.remove_suffix(1);
  return is_blank(opening) ? 0 : std::ssize(opening);
}

class SpanFinder {
 public:
  SpanFinder(const jinja::Template& chat_template, const Conversation& conversation,
             const Text& text, const std::vector<Range>& end_tokens)
      : template_(chat_template),
        conversation_(conversation),
        text_(text),
        end_tokens_(end_tokens) {}

  std::vector<Range> run() {
    const bool has_generation_tags =
        std::ranges::any_of(text_.runs(), [](const Text::Run& run) { return run.mark.generation; });
    const std::vector<Places> places = find_places(text_, conversation_.messages.size());
    std::vector<Range> spans;
    for (size_t index = 0; index < places.size(); ++index) {
      if (conversation_.role(index) != "assistant") continue;
      const Places& place = places[index];
      const Range turn = find_turn(index, place);
      if (has_generation_tags && place.generation.empty() && !place.data.empty()) continue;
      std::vector<Range> parts = place.generation.empty() ? std::vector{turn} : place.generation;
      // Some templates' tags take in the header, and others leave out the end-of-turn token.
      const Range last = find_end_of_turn(index, place, turn);
      if (parts.front().begin <= turn.begin) {
        const int64_t opening_end = place.data.empty() ? last.begin : place.data.front().begin;
        parts.front().begin =
            turn.begin + header_size(index, view(text_, {turn.begin, opening_end}));
      }
      parts.back().end = last.end;
      spans.insert(spans.end(), parts.begin(), parts.end());
    }
    std::ranges::sort(spans);
    return spans;
  }

 private:
  [[noreturn]] void refuse(size_t index, std::string_view reason) const {
    throw InputError("cannot tell which tokens of messages[{}] are the assistant's: {} {}", index,
                     template_.name(), reason);
  }

  Range find_turn(size_t index, const Places& place) const {
    const auto is_inside = [&](Range part) { return place.passes[0].contains(part); };
    if (place.passes.size() != 1 || !std::ranges::all_of(place.data, is_inside)) {
      refuse(index,
             "does not write it in one pass of a loop over the messages; put {% generation %} "
             "around it there");
    }
    return place.passes[0];
  }

  /// The end-of-sequence token after the message's text, or else the end of what closes the turn.
  Range find_end_of_turn(size_t index, const Places& place, Range turn) const {
    const int64_t said = place.data.empty() ? turn.begin : place.data.back().end;
    const auto first = std::ranges::upper_bound(end_tokens_, said, {}, &Range::end);
    const auto beyond = std::ranges::lower_bound(end_tokens_, turn.end, {}, &Range::begin);
    if (first < beyond) {
      // In a turn with no text to go by, an earlier token may close the turn before.
      const Range token = place.data.empty() ? *std::prev(beyond) : *first;
      return {std::max(token.begin, said), token.end};
    }
    const Range closing = jinja::without_space(view(text_, {said, turn.end})).shifted(said);
    if (!closing.empty()) return {closing.end, closing.end};
    if (beyond != end_tokens_.end() && is_blank(view(text_, {said, beyond->begin}))) return *beyond;
    refuse(index, "writes nothing to end the turn; add {{ eos_token }} after the content there");
  }

  /// How much of `opening`, the text before a turn's content, is given to the model.
  int64_t header_size(size_t index, std::string_view opening) {
    if (const int64_t size = overlap(prompt_before(index), opening); size > 0) return size;
    // The prompt may go on where the turn does not, such as with "<think>".
    const std::string& header = plain_header(index);
    if (is_blank(header)) return 0;
    if (opening.starts_with(header)) return std::ssize(header);
    // DeepSeek-V3 writes every round of tool calls but the first with no header.
    if (conversation_.calls_tools(index) && opening.find(header) == std::string_view::npos)
      return 0;
    refuse(index,
           "opens the turn with neither its generation prompt nor its usual header; "
           "put {% generation %} after the header there");
  }

  /// The text that would ask for message `index`. Only its end matters, which depends on the role
  /// before, so it is rendered once for each.
  const std::string& prompt_before(size_t index) {
    const auto [entry, is_new] =
        prompts_.try_emplace(index > 0 ? conversation_.role(index - 1) : "");
    if (is_new && index > 0)
      entry->second = conversation_.first(index).render(template_, true).bytes();
    return entry->second;
  }

  /// What stands before the content of an earlier turn that holds only text.
  const std::string& plain_header(size_t index) {
    if (plain_header_) return *plain_header_;
    const Text text = conversation_.sample({"user", "assistant", "user"}).render(template_, false);
    const Places place = find_places(text, 3)[1];
    const Range turn = find_turn(index, place);
    if (place.data.empty()) refuse(index, "leaves out the content of earlier turns");
    return plain_header_.emplace(view(text, {turn.begin, place.data.front().begin}));
  }

  const jinja::Template& template_;
  const Conversation& conversation_;
  const Text& text_;
  const std::vector<Range>& end_tokens_;
  std::map<std::string, std::string> prompts_;
  std::optional<std::string> plain_header_;
};

}  // namespace

std::vector<Range> find_assistant_spans(const jinja::Template& chat_template,
                                        const Conversation& conversation, const Text& text,
                                        const std::vector<Range>& end_tokens) {
  return SpanFinder(chat_template, conversation, text, end_tokens).run();
}

}  // namespace shardwright
