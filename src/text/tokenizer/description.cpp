#include "text/tokenizer/description.h"

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace shardwright::tokenizer {
namespace {

[[noreturn]] void refuse_value(const Field& field, std::string_view supported) {
  field.refuse(fmt::format("is {:?}, which is not supported (only {})", field.string(), supported),
               kUseAnother);
}

/// The components of a stage, with every Sequence opened. `key` names a Sequence's list.
std::vector<Field> components(const Field& stage, std::string_view key) {
  if (!stage) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<Field> all;
  for (const Field& item : stage[key].items()) {
    for (Field& component : components(item, key)) all.push_back(std::move(component));
  }
  return all;
}

std::string read_character(const Field& field) {
  std::string text = field.string();
  if (text.empty() || first_character(text) != text) field.refuse("must be one character");
  return text;
}

Replace read_replace(const Field& component) {
  const Field pattern = component["pattern"];
  if (pattern["Regex"]) pattern["Regex"].refuse("is not supported in Replace", kUseAnother);
  if (pattern["String"].string().empty()) pattern["String"].refuse("is empty");
  return {pattern["String"].string(), component["content"].string()};
}

Rewrite read_normalizer(const Field& component) {
  const std::string type = component["type"].string();
  if (type == "NFC") return Nfc{};
  if (type == "Prepend") return Prepend{component["prepend"].string()};
  if (type == "Replace") return read_replace(component);
  refuse_value(component["type"], "NFC, Prepend and Replace");
}

Regex read_pattern(const Field& pattern) {
  if (pattern["String"]) return Regex(escape_pattern(pattern["String"].string()));
  const std::string text = pattern["Regex"].string();
  try {
    return Regex::from_oniguruma(text);
  } catch (const InputError& error) {
    pattern["Regex"].refuse(error.what(), kUseAnother);
  }
}

Split read_split(const Field& component) {
  Split split{read_pattern(component["pattern"])};
  const std::string behavior = component["behavior"].string();
  if (behavior == "Removed") {
    (component["invert"].boolean_or(false) ? split.keep_gaps : split.keep_matches) = false;
  } else if (behavior != "Isolated") {
    refuse_value(component["behavior"], "Isolated and Removed");
  }
  return split;
}

PrependScheme read_prepend_scheme(const Field& metaspace) {
  // Early files have only this flag.
  if (!metaspace["add_prefix_space"].boolean_or(true)) return PrependScheme::never;
  const std::string scheme = metaspace["prepend_scheme"].string_or("always");
  if (scheme == "always") return PrependScheme::always;
  if (scheme == "first") return PrependScheme::first;
  if (scheme == "never") return PrependScheme::never;
  refuse_value(metaspace["prepend_scheme"], "always, first and never");
}

void add_pre_tokenizer(const Field& component, Pipeline& pipeline) {
  if (pipeline.bpe.byte_level)
    component.refuse("follows ByteLevel, which must be last", kUseAnother);
  const std::string type = component["type"].string();
  if (type == "ByteLevel") {
    pipeline.add_byte_level(component["add_prefix_space"].boolean_or(true),
                            component["use_regex"].boolean_or(true));
  } else if (type == "Digits") {
    pipeline.add_digits(component["individual_digits"].boolean_or(false));
  } else if (type == "Metaspace") {
    pipeline.add_metaspace(read_character(component["replacement"]), read_prepend_scheme(component),
                           component["split"].boolean_or(true));
  } else if (type == "Split") {
    pipeline.pre_tokenizer.emplace_back(read_split(component));
  } else {
    refuse_value(component["type"], "ByteLevel, Digits, Metaspace and Split");
  }
}

void read_model(const Field& model, const Vocabulary& vocabulary, BpeOptions& options) {
  if (model["dropout"] && model["dropout"].number() != 0) {
    model["dropout"].refuse("would tokenize at random", "set it to null");
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].string_or("").empty()) refuse_value(model[affix], "\"\"");
  }
  if (const Field unknown = model["unk_token"]) {
    options.unknown = vocabulary.id_of(unknown.string());
    if (!options.unknown) unknown.refuse("is not in the vocabulary");
  }
  options.fuse_unknown = model["fuse_unk"].boolean_or(false);
  options.ignore_merges = model["ignore_merges"].boolean_or(false);
  options.byte_fallback = model["byte_fallback"].boolean_or(false);
  if (options.byte_fallback && options.byte_level && vocabulary.id_of("<0xC4>")) {
    model["byte_fallback"].refuse("is not supported together with ByteLevel", kUseAnother);
  }
}

DecoderStep read_decoder(const Field& component) {
  const std::string type = component["type"].string();
  if (type == "ByteLevel") return decoders::ByteLevel{};
  if (type == "ByteFallback") return decoders::ByteFallback{};
  if (type == "Fuse") return decoders::Fuse{};
  if (type == "Replace") return read_replace(component);
  if (type == "Strip") {
    return decoders::Strip{read_character(component["content"]), component["start"].index(),
                           component["stop"].index()};
  }
  if (type == "Metaspace") {
    return decoders::Metaspace{read_character(component["replacement"]),
                               read_prepend_scheme(component) != PrependScheme::never};
  }
  refuse_value(component["type"], "ByteFallback, ByteLevel, Fuse, Metaspace, Replace and Strip");
}

Frame read_template(const Field& processor) {
  Frame frame;
  int texts = 0;
  for (const Field& item : processor["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    const Field token = processor["special_tokens"][item["SpecialToken"]["id"].string()];
    if (!token) token.refuse("is missing");
    for (const Field& id : token["ids"].items()) {
      (texts == 0 ? frame.before : frame.after).push_back(id.index());
    }
  }
  if (texts != 1) processor["single"].refuse("must hold the text exactly once");
  return frame;
}

}  // namespace

Pipeline read_pipeline(const Field& description, const Vocabulary& vocabulary) {
  Pipeline pipeline;
  for (const Field& component : components(description["normalizer"], "normalizers")) {
    pipeline.normalizer.push_back(read_normalizer(component));
  }
  for (const Field& component : components(description["pre_tokenizer"], "pretokenizers")) {
    add_pre_tokenizer(component, pipeline);
  }
  read_model(description["model"], vocabulary, pipeline.bpe);
  for (const Field& component : components(description["decoder"], "decoders")) {
    pipeline.decoder.push_back(read_decoder(component));
  }
  if (!description["decoder"]) pipeline.decoder.emplace_back(decoders::Fuse{.separator = " "});
  return pipeline;
}

Frame read_frame(const Field& post_processor) {
  std::optional<Frame> frame;
  for (const Field& component : components(post_processor, "processors")) {
    const std::string type = component["type"].string();
    if (type == "ByteLevel") continue;  // It changes only offsets.
    if (type != "TemplateProcessing") {
      refuse_value(component["type"], "ByteLevel and TemplateProcessing");
    }
    if (frame) component.refuse("is a second TemplateProcessing", "join the two into one");
    frame = read_template(component);
  }
  return frame.value_or(Frame{});
}

}  // namespace shardwright::tokenizer
