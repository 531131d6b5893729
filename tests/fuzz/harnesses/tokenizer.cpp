// A tokenizer's files in all three formats, and `text`, which is encoded with them.
#include "tokenizer/tokenizer.h"

#include "common/text.h"
#include "tests/fuzz/harness.h"
#include "tests/support/support.h"
#include "tokenizer/traced_text.h"

namespace kvstress::fuzz {
namespace {

// Small, and with every kind of step.
constexpr const char* kAllSteps = R"json({
"added_tokens":[{"id":0,"content":"<s>","special":true,"lstrip":true},
 {"id":12,"content":"a b","rstrip":true,"single_word":true,"normalized":true}],
"normalizer":{"type":"Sequence","normalizers":[{"type":"NFKC"},{"type":"Prepend","prepend":"▁"},
 {"type":"Replace","pattern":{"Regex":"\\s{2,}|x*"},"content":"b"}]},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},
 {"type":"Split","pattern":{"Regex":"(?i:'s)|(?<=a)\\p{L}+|\\s+(?!\\S)"},
  "behavior":"MergedWithNext","invert":false},{"type":"Punctuation","behavior":"Contiguous"},
 {"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":true}]},
"post_processor":{"type":"TemplateProcessing","special_tokens":{"<s>":{"ids":[0]}},
 "single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}]},
"decoder":{"type":"Sequence","decoders":[{"type":"ByteFallback"},{"type":"Fuse"},
 {"type":"Replace","pattern":{"Regex":"▁"},"content":" "},
 {"type":"Strip","content":" ","start":1,"stop":0}]},
"model":{"type":"BPE","unk_token":"<unk>","fuse_unk":true,"byte_fallback":true,
 "ignore_merges":false,"merges":[["a","b"],"▁ a","< s","<s >"],"vocab":{"<s>":0,"<unk>":1,"a":2,
 "b":3,"ab":4,"▁":5,"▁a":6,"<":7,"s":8,"<s":9,">":10,"<0xC3>":11,"<0xA9>":13}}})json";

constexpr const char* kText = "ab a b  <s>It's 12, café\n\u4e2d\ufb01 e\u0301 <|endoftext|> ";

void check(const Tokenizer& tokenizer, const std::string& text) {
  std::vector<int> ids = tokenizer.encode(text);
  expect(tokenizer.encode(text) == ids, "cached pieces give the same ids");
  for (const int id : tokenizer.encode_with_prefix(TracedText(text))) ids.push_back(id);
  for (const int id : ids) {
    expect(id >= 0 && id < tokenizer.vocabulary_size(), "an id is in the vocabulary");
  }
  for (int id = -1; id < 20; ++id) ids.push_back(id);
  expect(!find_invalid_utf8(tokenizer.decode(ids, SpecialTokens::kKeep, TextPosition::kStart)),
         "decoding gives UTF-8");
  accepts([&] {
    expect(!tokenizer.encode_pair(TracedText(text, TextOrigin::kData), " a").context.empty(),
           "a pair has context");
  });
}

void check_round_trip(const std::string& text) {
  static const Tokenizer tokenizer(test::fixture("models/llama"));
  expect(tokenizer.decode(tokenizer.encode(text)) == text,
         "byte-level ids decode to their text, and none is special");
}

bool run(const Files& files) {
  const std::string text = replace_invalid_utf8(content_of(files, "text"));
  check_round_trip(text);
  return accepts([&] { check(Tokenizer(write_folder(files)), text); });
}

std::vector<Files> seeds() {
  std::vector<Files> all = {
      {{"tokenizer.json", kAllSteps}},
      {{"tokenizer.json", kAllSteps},
       {"tokenizer_config.json", R"({"bos_token":{"content":"<s>"},"eos_token":"<e>",)"
                                 R"("added_tokens_decoder":{"14":{"content":"<e>"}},)"
                                 R"("extra_special_tokens":{"image_token":"ab"}})"},
       {"generation_config.json", R"({"eos_token_id":[0,14]})"}},
      {{"vocab.json", R"({"a":0,"b":1,"Ġ":2,"ab":3,"Ġa":4,"<|endoftext|>":5})"},
       {"merges.txt", "#version: 0.2\na b\nĠ a\n"},
       {"config.json", R"({"model_type":"qwen2","eos_token_id":5})"},
       {"added_tokens.json", R"({"<pad>":6})"},
       {"special_tokens_map.json", R"({"pad_token":"<pad>","additional_special_tokens":["b"]})"}}};
  for (const char* name : {"byte-level", "metaspace", "sentencepiece"}) {
    all.push_back(read_folder(test::fixture("tokenizer") / name));
  }
  for (Files& seed : all) seed["text"] = kText;
  return all;
}

}  // namespace

extern const Harness tokenizer_harness = {run, seeds};

}  // namespace kvstress::fuzz
