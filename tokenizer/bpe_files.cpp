// Reads tokenizer.json, and the older pair of vocab.json and merges.txt.
#include <algorithm>
#include <memory>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"
#include "tokenizer/bpe.h"
#include "tokenizer/pipeline.h"

namespace kvstress {
namespace {

constexpr const char* kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

std::string text_at(const Json& object, std::string_view key) {
  return text_of(member(object, key), key);
}

// What a step puts into the text, perhaps once for every byte.
std::string insertion_at(const Json& step, std::string_view key) {
  constexpr size_t kMaxBytes = 64;
  std::string text = text_at(step, key);
  if (text.size() > kMaxBytes)
    throw Error("{} is longer than the limit of {} bytes", key, kMaxBytes);
  return text;
}

const Json& list_at(const Json& object, std::string_view key) {
  const Json& list = member(object, key);
  if (!list.is_array()) throw Error("{} must be a list", key);
  return list;
}

[[noreturn]] void refuse_step(std::string_view type, std::string_view known) {
  throw Error("\"{}\" is not implemented; kvstress has {}", type, known);
}

Pattern pattern_of(const Json& step) {
  const Json& pattern = member(step, "pattern");
  if (pattern.contains("Regex")) return regex_pattern(text_at(pattern, "Regex"));
  return literal_pattern(text_of(member(pattern, "String"), "pattern"));
}

SplitBehavior behavior_of(const Json& step) {
  if (!step.contains("behavior")) return SplitBehavior::kIsolated;
  const std::string name = text_at(step, "behavior");
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  refuse_step(name, "Isolated, Removed, Contiguous, MergedWithPrevious and MergedWithNext");
}

PrependScheme scheme_of(const Json& step) {
  if (!flag_of(step, "add_prefix_space", true)) return PrependScheme::kNever;
  if (!step.contains("prepend_scheme")) return PrependScheme::kAlways;
  const std::string name = text_at(step, "prepend_scheme");
  if (name == "always") return PrependScheme::kAlways;
  if (name == "first") return PrependScheme::kFirst;
  if (name == "never") return PrependScheme::kNever;
  refuse_step(name, "the prepend_scheme always, first and never");
}

Normalizer normalizer_of(const std::string& type, const Json& step) {
  if (type == "NFC") return unicode_normalizer(NormalForm::kNfc);
  if (type == "NFD") return unicode_normalizer(NormalForm::kNfd);
  if (type == "NFKC") return unicode_normalizer(NormalForm::kNfkc);
  if (type == "NFKD") return unicode_normalizer(NormalForm::kNfkd);
  if (type == "Prepend")
    return prepend_normalizer(insertion_at(step, "prepend"), PrependScheme::kAlways);
  if (type != "Replace") refuse_step(type, "NFC, NFD, NFKC, NFKD, Prepend and Replace");
  const std::string content = insertion_at(step, "content");
  return replace_normalizer(pattern_of(step), content);
}

std::vector<PreTokenizer> pre_tokenizers_of(const std::string& type, const Json& step) {
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizers(flag_of(step, "add_prefix_space", true),
                                     flag_of(step, "use_regex", true));
  }
  if (type == "Metaspace") {
    return metaspace_pre_tokenizers(insertion_at(step, "replacement"), scheme_of(step),
                                    flag_of(step, "split", true));
  }
  if (type == "Split") {
    return {
        split_pre_tokenizer(pattern_of(step), behavior_of(step), flag_of(step, "invert", false))};
  }
  if (type == "Digits") {
    const bool apart = flag_of(step, "individual_digits", false);
    return {split_pre_tokenizer(character_pattern(is_unicode_number),
                                apart ? SplitBehavior::kIsolated : SplitBehavior::kContiguous)};
  }
  if (type != "Punctuation")
    refuse_step(type, "ByteLevel, Metaspace, Split, Digits and Punctuation");
  return {split_pre_tokenizer(character_pattern(is_unicode_punctuation), behavior_of(step))};
}

void add_normalizer(const std::string& type, const Json& step, Pipeline& pipeline) {
  pipeline.normalizers.push_back(normalizer_of(type, step));
}

void add_pre_tokenizer(const std::string& type, const Json& step, Pipeline& pipeline) {
  for (PreTokenizer& part : pre_tokenizers_of(type, step)) {
    pipeline.pre_tokenizers.push_back(std::move(part));
  }
}

void add_post_processor(const std::string& type, const Json& step, Pipeline& pipeline) {
  constexpr size_t kMaxPrefixIds = 64;
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (type != "TemplateProcessing") refuse_step(type, "TemplateProcessing and ByteLevel");
  const Json& items = list_at(step, "single");
  if (items.size() > kMaxPrefixIds + 1)
    throw Error("single has more than {} items", kMaxPrefixIds + 1);
  if (items.empty() || !items.back().contains("Sequence")) {
    throw Error("a TemplateProcessing that puts tokens after the text is not implemented");
  }
  std::vector<int> ids;
  for (size_t i = 0; i + 1 < items.size(); ++i) {
    const std::string name = text_at(member(items[i], "SpecialToken"), "id");
    for (const Json& id : list_at(member(member(step, "special_tokens"), name), "ids")) {
      ids.push_back(token_id_of(id, name));
      if (ids.size() + pipeline.prefix_ids.size() > kMaxPrefixIds) {
        throw Error("it puts more than the limit of {} tokens before the text", kMaxPrefixIds);
      }
    }
  }
  pipeline.prefix_ids.insert(pipeline.prefix_ids.begin(), ids.begin(), ids.end());
}

void add_decoder(const std::string& type, const Json& step, Pipeline& pipeline) {
  if (type == "ByteLevel") {
    pipeline.decoders.push_back(byte_level_decoder());
  } else if (type == "ByteFallback") {
    pipeline.decoders.push_back(byte_fallback_decoder());
  } else if (type == "Replace") {
    pipeline.decoders.push_back(replace_decoder(pattern_of(step), insertion_at(step, "content")));
  } else if (type == "Metaspace") {
    pipeline.decoders.push_back(
        replace_decoder(literal_pattern(insertion_at(step, "replacement")), " "));
    pipeline.strips_leading_space = scheme_of(step) != PrependScheme::kNever;
  } else if (type == "Strip" && member(step, "content") == " " && member(step, "start") == 1 &&
             member(step, "stop") == 0) {
    pipeline.strips_leading_space = true;
  } else if (type != "Fuse") {
    refuse_step(type, "ByteLevel, ByteFallback, Replace, Metaspace, Fuse and Strip of one space");
  }
}

// A part of tokenizer.json that holds one step, a Sequence of them or null.
struct Stage {
  const char* key;
  const char* sequence_key;
  void (*add)(const std::string& type, const Json& step, Pipeline& pipeline);
};
constexpr std::array kStages = {Stage{"normalizer", "normalizers", add_normalizer},
                                Stage{"pre_tokenizer", "pretokenizers", add_pre_tokenizer},
                                Stage{"post_processor", "processors", add_post_processor},
                                Stage{"decoder", "decoders", add_decoder}};

void add_steps(const Stage& stage, const Json& step, Pipeline& pipeline) {
  constexpr size_t kMaxSteps = 64;
  if (step.is_null()) return;
  if (pipeline.normalizers.size() + pipeline.pre_tokenizers.size() + pipeline.decoders.size() >
      kMaxSteps) {
    throw Error("more steps than the limit of {}", kMaxSteps);
  }
  const std::string type = text_at(step, "type");
  if (type != "Sequence") return stage.add(type, step, pipeline);
  for (const Json& part : list_at(step, stage.sequence_key)) add_steps(stage, part, pipeline);
}

std::vector<std::string> tokens_of(const Json& vocabulary) {
  if (!vocabulary.is_object() || vocabulary.empty()) {
    throw Error("the vocabulary must be an object that maps tokens to ids");
  }
  std::vector<std::string> tokens(vocabulary.size());
  for (const auto& [token, value] : vocabulary.get_ref<const Json::object_t&>()) {
    const size_t id = token_id_of(value, token);
    if (id >= tokens.size()) tokens.resize(id + 1);
    if (!tokens[id].empty()) {
      throw Error("\"{}\" and \"{}\" both have the id {}", tokens[id], token, id);
    }
    tokens[id] = token;
  }
  return tokens;
}

// Collects a pipeline's merges.
class BpeBuilder {
 public:
  BpeBuilder(Pipeline& pipeline, const BpeOptions& options)
      : bpe_(std::make_shared<Bpe>(pipeline.tokens, options)), description_(pipeline.description) {
    pipeline.encode_piece = [bpe = bpe_](std::string_view piece, std::vector<int>& ids) {
      bpe->encode(piece, ids);
    };
    description_ += fmt::format("{} {} {} {}\n", options.unknown_token.value_or(""),
                                options.fuse_unknown, options.byte_fallback, options.ignore_merges);
  }

  void add(std::string_view left, std::string_view right) {
    bpe_->add_merge(left, right);
    description_.append(left).append(1, '\0').append(right).append(1, '\0');
  }

  void add(std::string_view line) {
    const size_t space = line.find(' ');
    if (space == std::string_view::npos || space != line.rfind(' ')) {
      throw Error("the merge \"{}\" is not two tokens with a space between", line.substr(0, 60));
    }
    add(line.substr(0, space), line.substr(space + 1));
  }

 private:
  std::shared_ptr<Bpe> bpe_;
  std::string& description_;
};

void add_model(const Json& model, Pipeline& pipeline) {
  // GPT-2's file is older than the key `type`.
  if (model.contains("type") && text_at(model, "type") != "BPE") {
    refuse_step(text_at(model, "type"), "BPE");
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, key);
    const bool is_off =
        value.is_string() ? text_of(value, key).empty() : value.is_null() || value == 0;
    if (!is_off) throw Error("{} is not implemented", key);
  }
  BpeOptions options{.fuse_unknown = flag_of(model, "fuse_unk", false),
                     .byte_fallback = flag_of(model, "byte_fallback", false),
                     .ignore_merges = flag_of(model, "ignore_merges", false)};
  if (!member(model, "unk_token").is_null()) options.unknown_token = text_at(model, "unk_token");
  pipeline.unknown_token = options.unknown_token.value_or("");
  pipeline.tokens = tokens_of(member(model, "vocab"));
  BpeBuilder builder(pipeline, options);
  for (const Json& merge : list_at(model, "merges")) {
    if (merge.is_array() && merge.size() == 2) {
      builder.add(text_of(merge[0], "a merge"), text_of(merge[1], "a merge"));
    } else {
      builder.add(text_of(merge, "a merge"));
    }
  }
  // A character that vanishes would let the marks on its two sides merge.
  if (options.unknown_token && !options.ignore_merges &&
      tokens_stay_within_words(pipeline.tokens)) {
    pipeline.pre_tokenizers.push_back(word_pre_tokenizer());
  }
}

// Every token but the single letters and the added ones is made by a merge, in the order of the
// ids. So a cut-off merges.txt, which is otherwise well formed, shows in a long unmade tail.
void refuse_cut_off_merges(size_t merge_count, const Pipeline& pipeline,
                           const TokenizerSettings& settings) {
  constexpr size_t kLettersAndReserved = 256 + 256;
  if (merge_count > 0 &&
      merge_count + kLettersAndReserved + settings.added_tokens.size() >= pipeline.tokens.size()) {
    return;
  }
  throw Error("{} merges cannot make a vocabulary of {} tokens; the file is cut off or another's",
              merge_count, pipeline.tokens.size());
}

}  // namespace

Pipeline read_tokenizer_json(const std::filesystem::path& path) {
  const Json file = read_json_file(path);
  const auto place = [&](const char* key) { return fmt::format("{}, {}", path.string(), key); };
  Pipeline pipeline;
  for (const Stage& stage : kStages) {
    const Json& step = member(file, stage.key);
    within(place(stage.key), [&] { add_steps(stage, step, pipeline); });
    pipeline.description += dump_json(step);
  }
  within(place("model"), [&] { add_model(member(file, "model"), pipeline); });
  if (pipeline.decoders.empty()) {
    throw Error("{}: a tokenizer without one is not implemented", place("decoder"));
  }
  within(place("added_tokens"), [&] {
    for (const Json& entry : member(file, "added_tokens")) {
      pipeline.added_tokens.push_back(
          added_token_of(entry, token_id_of(member(entry, "id"), "id")));
    }
  });
  return pipeline;
}

Pipeline read_vocab_and_merges(const std::filesystem::path& vocab_path,
                               const std::filesystem::path& merges_path,
                               const TokenizerSettings& settings) {
  if (settings.family == TokenizerFamily::kOther || settings.family == TokenizerFamily::kLlama) {
    throw Error(
        "{}: without a tokenizer.json, the tokenizer_class or model_type must be that of GPT-2, "
        "OPT, GPT-NeoX or Qwen, not \"{}\"",
        vocab_path.string(), settings.family_name);
  }
  const bool qwen = settings.family == TokenizerFamily::kQwen2;
  const bool nfc = qwen || settings.family == TokenizerFamily::kNeoX;
  const bool space = settings.add_prefix_space.value_or(false);
  Pipeline pipeline{.pre_tokenizers = byte_level_pre_tokenizers(space, !qwen),
                    .prefix_is_bos = settings.add_bos,
                    .decoders = {byte_level_decoder()},
                    .description = fmt::format("{} {} {}\n", qwen, nfc, space)};
  if (nfc) pipeline.normalizers.push_back(unicode_normalizer(NormalForm::kNfc));
  if (qwen) {
    pipeline.pre_tokenizers.insert(
        pipeline.pre_tokenizers.begin(),
        split_pre_tokenizer(regex_pattern(kQwenPattern), SplitBehavior::kIsolated));
  }
  const Json vocabulary = read_json_file(vocab_path);
  pipeline.tokens = within(vocab_path.string(), [&] { return tokens_of(vocabulary); });

  std::string merges = read_text_file(merges_path, kMaxJsonFileBytes);
  std::replace(merges.begin(), merges.end(), '\r', '\n');  // A byte-level token holds no CR.
  BpeBuilder builder(pipeline, {});
  size_t line_number = 0;
  size_t merge_count = 0;
  try {
    for (const std::string& line : split(merges, '\n')) {
      ++line_number;
      // Other lines that start with # are merges.
      if (trim(line).empty() || trim(line).starts_with("#version")) continue;
      builder.add(trim(line));
      ++merge_count;
    }
  } catch (const Error& error) {
    throw Error("{}, line {}: {}", merges_path.string(), line_number, error.what());
  }
  within(merges_path.string(), [&] { refuse_cut_off_merges(merge_count, pipeline, settings); });
  return pipeline;
}

}  // namespace kvstress
