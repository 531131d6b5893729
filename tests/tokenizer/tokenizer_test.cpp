#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <set>
#include <thread>

#include "common/files.h"
#include "common/rng.h"
#include "common/text.h"
#include "tests/support/support.h"
#include "tokenizer/traced_text.h"

namespace kvstress {
namespace {

using Ids = std::vector<int>;
using test::contains;
using test::error_of;

Tokenizer tiny(const std::string& name) { return Tokenizer(test::fixture("tokenizer/" + name)); }

std::string random_text(Rng& rng) {
  static const std::vector<std::string> kParts = {
      " ", "  ", "\n", "the", "key", "12", "é", "長", "👍", "'s", ".", "<s>", "</s>", "<|im_end|>"};
  std::string text;
  for (int count = rng.between(1, 12); count > 0; --count) text += rng.pick(kParts);
  return text;
}

// The error from the byte-level fixture with one piece of its text replaced.
std::string error_with(const std::string& from, const std::string& to) {
  std::string file = read_file(test::fixture("tokenizer/byte-level/tokenizer.json"));
  REQUIRE(contains(file, from));
  const test::TempDir folder;
  folder.write("tokenizer.json", file.replace(file.find(from), from.size(), to));
  return error_of([&] { Tokenizer{folder.path()}; });
}

// In the manner of OPT: the config alone says which pipeline this is, and that a BOS goes first.
struct OptFolder : test::TempDir {
  OptFolder() {
    write("config.json", R"({"model_type": "opt", "eos_token_id": 2})");
    write("vocab.json", R"({"<s>": 0, "<pad>": 1, "</s>": 2, "a": 3, "b": 4, "Ġ": 5, "#": 6,
                            "ab": 7, "Ġab": 8, "##": 9})");
    write("merges.txt", "#version: 0.2\na b\n# #\nĠ ab\n");
  }
  std::string error() const {
    return error_of([&] { Tokenizer{path()}; });
  }
};

TEST_CASE("data never becomes a special token, and a seam adds no character") {
  for (const char* name : {"byte-level", "metaspace", "sentencepiece"}) {
    const Tokenizer tokenizer = tiny(name);
    Rng rng(1);
    for (int round = 0; round < 300; ++round) {
      const std::string context = random_text(rng);
      const std::string question = random_text(rng);
      INFO(std::string(name), ": ", context, "|", question);
      Ids ids = tokenizer.encode(context);
      const Ids rest = tokenizer.encode(question, TextPosition::kContinuation);
      ids.insert(ids.end(), rest.begin(), rest.end());
      CHECK(std::none_of(ids.begin(), ids.end(), [&](int id) { return tokenizer.is_special(id); }));
      CHECK(tokenizer.decode(rest) == question);
      CHECK(tokenizer.decode(ids, SpecialTokens::kKeep, TextPosition::kStart) ==
            context + question);
    }
  }
}

TEST_CASE("a special token that merges can reach is spelt out in data") {
  const OptFolder folder;
  folder.write("tokenizer_config.json", R"({"additional_special_tokens": ["ab"]})");
  const Tokenizer tokenizer(folder.path());
  CHECK(tokenizer.encode("ab") == Ids{3, 4});
  CHECK(tokenizer.encode(TracedText("ab"), TextPosition::kStart) == Ids{7});
}

TEST_CASE("decoding skips special and unknown ids, and marks broken characters") {
  const Tokenizer tokenizer = tiny("metaspace");
  const auto byte = [](int value) { return 3 + value; };
  const Ids ids{1,          byte('a'),  -1,        tokenizer.vocabulary_size(),
                byte(0xE9), byte(0x95), byte('b'), 2};
  CHECK(tokenizer.decode(ids) == "a\uFFFDb");
  CHECK(tokenizer.decode(ids, SpecialTokens::kKeep) == "<s>a\uFFFDb</s>");
  CHECK(tokenizer.decode(tokenizer.encode("the")) == " the");
  CHECK(contains(error_of([&] { tokenizer.encode("a\xE9"); }), "byte 1 is 0xE9"));
}

TEST_CASE("a long run of one character is tokenised, where a quadratic merge would never end") {
  for (const char* name : {"byte-level", "metaspace", "sentencepiece"}) {
    const Tokenizer tokenizer = tiny(name);
    for (const char c : {' ', 'e', '\n', '<'}) {
      const std::string run(200'000, c);
      CHECK((tokenizer.decode(tokenizer.encode(run, TextPosition::kContinuation)) == run));
    }
  }
}

TEST_CASE("threads that share a tokenizer get the ids of one that is alone") {
  Rng rng(2);
  std::string text;
  while (text.size() < 50'000) text += random_text(rng);
  const Tokenizer shared = tiny("byte-level");
  Ids theirs;
  std::thread other([&] { theirs = shared.encode(text); });
  const Ids ours = shared.encode(text);
  other.join();
  CHECK(ours == tiny("byte-level").encode(text));
  CHECK(ours == theirs);
}

TEST_CASE("pairs are tokenised as in lm-eval") {
  const OptFolder folder;
  const Tokenizer opt(folder.path());
  const auto both = [](const Tokenizer& tokenizer, const char* context, const char* continuation) {
    const TokenPair pair =
        tokenizer.encode_pair(TracedText(context, TextOrigin::kData), continuation);
    return std::pair(pair.context, pair.continuation);
  };
  CHECK(both(opt, "ab ", "ab") == std::pair(Ids{2, 7}, Ids{8}));
  CHECK(both(opt, "", "ab") == std::pair(Ids{2}, Ids{7}));
  // The joined text is [ab, ##], and the context's own last token stays.
  CHECK(both(opt, "a", "b##") == std::pair(Ids{2, 3}, Ids{9}));
  folder.write("config.json", R"({"model_type": "gpt2"})");
  folder.write("tokenizer_config.json",
               R"({"bos_token": null, "eos_token": {"content": "<pad>"}})");
  const Tokenizer without_bos(folder.path());
  CHECK(both(without_bos, "ab", " ab") == std::pair(Ids{7}, Ids{8}));
  CHECK(both(without_bos, "", "ab") == std::pair(Ids{1}, Ids{7}));
}

TEST_CASE("vocab.json and merges.txt, however they were saved") {
  const OptFolder folder;
  const Tokenizer clean(folder.path());
  CHECK(clean.encode_with_prefix("ab ab##") == Ids{2, 7, 8, 9});
  folder.write("merges.txt",
               "\xEF\xBB\xBF"
               "a b\r\n\r\n# # \rĠ ab");
  CHECK(Tokenizer(folder.path()).digest() == clean.digest());

  folder.write("merges.txt", "# #\na b\nĠ ab\n");
  CHECK(Tokenizer(folder.path()).digest() != clean.digest());
  folder.write("merges.txt", "a b\na c\n");
  CHECK(contains(folder.error(), "merges.txt, line 2: the merge \"a c\" needs \"c\""));
  folder.write("merges.txt", "");
  CHECK(contains(folder.error(), "cut off"));
  folder.write("merges.txt", "version https://git-lfs.github.com/spec/v1\n");
  CHECK(contains(folder.error(), "Git LFS pointer"));
  folder.write("config.json", R"({"model_type": "bert"})");
  CHECK(contains(folder.error(), "not \"bert\""));
}

TEST_CASE("the config files add tokens and stop ids, and change the digest") {
  const OptFolder folder;
  std::vector<std::string> digests{Tokenizer(folder.path()).digest()};
  const auto with = [&](const char* name, const char* content) {
    folder.write(name, content);
    Tokenizer tokenizer(folder.path());
    CHECK(std::count(digests.begin(), digests.end(), tokenizer.digest()) == 0);
    digests.push_back(tokenizer.digest());
    return tokenizer;
  };
  CHECK(with("generation_config.json", R"({"eos_token_id": [9, "1"]})").eos_ids() == Ids{1, 2, 9});
  CHECK(with("added_tokens.json", R"({"ba": 12})").encode("aba") == Ids{3, 12});
  CHECK(with("special_tokens_map.json", R"({"bos_token": "<s>"})").prefix_ids() == Ids{0});
  CHECK(with("tokenizer_config.json", R"({"add_bos_token": false})").prefix_ids().empty());
  CHECK(with("tokenizer_config.json", R"({"add_prefix_space": true})").encode("ab") == Ids{8});
  CHECK(with("tokenizer_config.json",
             R"({"added_tokens_decoder": {"10": {"content": "bb", "special": true}}})")
            .is_special(10));

  const auto error_from = [&](const char* config) {
    folder.write("tokenizer_config.json", config);
    return folder.error();
  };
  CHECK(contains(error_from(R"({"add_eos_token": true})"), "add_eos_token"));
  CHECK(contains(error_from(R"({"add_bos_token": "no"})"), "add_bos_token must be true or false"));
  CHECK(contains(error_from(R"({"eos_token": "<end>"})"), "\"<end>\" is not in the vocabulary"));
  CHECK(contains(error_from(R"({"added_tokens_decoder": {"3": {"content": "x"}}})"),
                 "that of \"a\""));
  CHECK(contains(error_from("[]"), "tokenizer_config.json: expected a JSON object"));
}

TEST_CASE("what is not implemented in tokenizer.json is refused by name") {
  CHECK(contains(error_with(R"("normalizer": null)", R"("normalizer": {"type": "Precompiled"})"),
                 "tokenizer.json, normalizer: \"Precompiled\" is not implemented"));
  CHECK(contains(error_with("\"Digits\"", "\"Whitespace\""), "pre_tokenizer: \"Whitespace\""));
  CHECK(contains(error_with("\"BPE\"", "\"Unigram\""), "model: \"Unigram\""));
  CHECK(contains(error_with(R"("dropout": null)", R"("dropout": 0.1)"), "dropout"));
  CHECK(contains(error_with(R"(_suffix": null)", R"(_suffix": "</w>")"), "end_of_word_suffix"));
  CHECK(contains(error_with(R"("decoder": {"type": "ByteLevel")", R"("decoder": {"type": "CTC")"),
                 "decoder: \"CTC\""));
  const std::string processor = R"("post_processor": )";
  CHECK(contains(error_with(processor + "null", processor + R"({"type": "BertProcessing"})"),
                 "BertProcessing"));
  CHECK(contains(error_with(processor + "null", processor + R"({"type": "TemplateProcessing",
                     "single": [{"Sequence": {}}, {"SpecialToken": {}}]})"),
                 "tokens after the text"));
  CHECK(contains(error_with("\"Digits\"", R"("Split", "pattern": {"Regex": "(a"})"), "not valid"));
  CHECK(contains(error_with(R"("!": 3)", R"("!": 4)"), "both have the id 4"));
  CHECK(contains(error_with(R"("!": 3)", R"("!": 3000000000)"), "from 0 to 2000000"));
}

TEST_CASE("a download takes the template for tools, and no vocabulary twice") {
  using Names = std::set<std::string_view>;
  const auto fetched_of = [](const Names& repository) {
    Names fetched;
    const bool has_any = fetch_tokenizer_files([&](std::string_view name) {
      if (repository.contains(name)) fetched.insert(*repository.find(name));
      return repository.contains(name);
    });
    CHECK(has_any == !fetched.empty());
    return fetched;
  };
  // As transformers' save_pretrained() writes a tokenizer that has two templates.
  const Names saved = {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja",
                       "additional_chat_templates/tool_use.jinja"};
  CHECK(fetched_of(saved) == saved);
  CHECK(fetched_of({"vocab.json", "merges.txt"}).size() == 2);
  CHECK(fetched_of({"tokenizer.json", "vocab.json", "merges.txt"}).size() == 1);
  CHECK(fetched_of({"README.md"}).empty());
}

TEST_CASE("a missing or damaged tokenizer is named") {
  const test::TempDir folder;
  const auto error = [&] { return error_of([&] { Tokenizer{folder.path()}; }); };
  CHECK(contains(error(), "holds no tokenizer"));
  const std::string model = read_file(test::fixture("tokenizer/sentencepiece/tokenizer.model"));
  folder.write("tokenizer.model", model);
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "T5Tokenizer"})");
  CHECK(contains(error(), "not \"T5Tokenizer\""));
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  for (size_t size = 0; size < model.size(); size += 211) {
    folder.write("tokenizer.model", model.substr(0, size));
    CHECK(contains(error(), "tokenizer.model: not a SentencePiece model, or cut off"));
  }
}

}  // namespace
}  // namespace kvstress
