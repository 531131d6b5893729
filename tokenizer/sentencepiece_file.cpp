// Reads tokenizer.model through the SentencePiece library.
#include <sentencepiece_processor.h>

#include <memory>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "tokenizer/pipeline.h"

namespace kvstress {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kMaxModelBytes = 256 << 20;

// Field numbers of sentencepiece_model.proto, whose C++ header the library does not install.
constexpr int kTrainerSpec = 2;
constexpr int kModelType = 3;
constexpr int kWhitespaceAsSuffix = 24;
constexpr int kNormalizerSpec = 3;
constexpr int kCharacterMap = 2;
constexpr int kAddDummyPrefix = 3;
constexpr int kRemoveExtraWhitespaces = 4;
constexpr uint64_t kBpeModel = 2;
// Appended to a model, this overrides normalizer_spec.add_dummy_prefix with false.
constexpr std::string_view kNoDummyPrefix = "\x1A\x02\x18\x00"sv;

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

// A field of a protocol buffer: its number, or else its bytes and their count.
struct Field {
  uint64_t number = 0;
  std::string_view bytes;
};

Field find_field(std::string_view message, uint64_t wanted, uint64_t fallback = 0) {
  enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2 };
  Field found{fallback, {}};
  while (!message.empty()) {
    const uint64_t key = take_varint(message);
    const uint64_t type = key & 7;
    const uint64_t number =
        type == kVarint || type == kBytes ? take_varint(message) : (type == kFixed64 ? 8 : 4);
    const std::string_view bytes = message.substr(0, type == kVarint ? 0 : number);
    message.remove_prefix(bytes.size());
    if (key >> 3 == wanted) found = {number, bytes};
  }
  return found;
}

Pipeline pipeline_of(const std::string& model, const TokenizerSettings& settings) {
  // The library would put a space before every piece of text. A step of ours does, where it is due.
  auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  const std::string_view trainer = find_field(model, kTrainerSpec).bytes;
  const std::string_view normalizer = find_field(model, kNormalizerSpec).bytes;
  if (normalizer.empty() ||
      !processor->LoadFromSerializedProto(model + std::string(kNoDummyPrefix)).ok()) {
    throw Error("not a SentencePiece model, or cut off");
  }
  if (find_field(normalizer, kRemoveExtraWhitespaces, 1).number != 0) {
    throw Error("remove_extra_whitespaces is not implemented");
  }
  if (find_field(trainer, kWhitespaceAsSuffix).number != 0) {
    throw Error("treat_whitespace_as_suffix is not implemented");
  }

  const bool space =
      settings.add_prefix_space.value_or(find_field(normalizer, kAddDummyPrefix, 1).number != 0);
  Pipeline pipeline{
      .prefix_is_bos = settings.add_bos,
      .decoders = {replace_decoder(literal_pattern(std::string(kSpaceMark)), " "),
                   byte_fallback_decoder()},
      .strips_leading_space = space,
      .description = fmt::format("{} {} {}\n", sha256(model), space, settings.legacy)};
  for (int id = 0; id < processor->GetPieceSize(); ++id) {
    pipeline.tokens.push_back(processor->IdToPiece(id));
    if (processor->IsUnknown(id)) pipeline.unknown_token = pipeline.tokens[id];
    if (processor->IsControl(id) || processor->IsUnknown(id)) {
      pipeline.added_tokens.push_back({.content = pipeline.tokens[id], .id = id, .special = true});
    }
  }
  if (space) {
    pipeline.normalizers.push_back(
        prepend_normalizer(" ", settings.legacy ? PrependScheme::kAlways : PrependScheme::kFirst));
  }
  if (find_field(trainer, kModelType).number == kBpeModel &&
      find_field(normalizer, kCharacterMap).bytes.empty() &&
      tokens_stay_within_words(pipeline.tokens)) {
    pipeline.pre_tokenizers =
        metaspace_pre_tokenizers(std::string(kSpaceMark), PrependScheme::kNever, false);
    pipeline.pre_tokenizers.push_back(word_pre_tokenizer());
  }
  pipeline.encode_piece = [processor](std::string_view piece, std::vector<int>& ids) {
    std::vector<int> found;
    const auto status = processor->Encode(piece, &found);
    if (!status.ok()) throw Error("SentencePiece cannot encode this text: {}", status.ToString());
    ids.insert(ids.end(), found.begin(), found.end());
  };
  return pipeline;
}

}  // namespace

Pipeline read_sentencepiece(const std::filesystem::path& path, const TokenizerSettings& settings) {
  // Other classes shift the model's ids or add tokens of their own, in Python.
  if (settings.family != TokenizerFamily::kLlama) {
    throw Error(
        "{}: without a tokenizer.json, the tokenizer_class or model_type must be that of Llama or "
        "Mistral, not \"{}\"",
        path.string(), settings.family_name);
  }
  const std::string model = read_file(path, kMaxModelBytes);
  refuse_git_lfs_pointer(model, path.string());
  return within(path.string(), [&] { return pipeline_of(model, settings); });
}

}  // namespace kvstress
