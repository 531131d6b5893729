#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/text.h"
#include "datasets/filler.h"
#include "tests/support/support.h"

namespace kvstress {
namespace {

using test::contains;
using test::error_of;

constexpr std::string_view kClean = "It rained all day. We stayed in.\n\nThen it cleared.";
constexpr std::string_view kCleanAsRecords =
    "{\"text\": \"It rained all day. We stayed in.\", \"url\": \"a\"}\n"
    "{\"text\": \"\"}\n{\"text\": \"Then it cleared.\\n\"}\n";

std::string text_of(std::string_view name, std::string_view content) {
  const test::TempDir folder;
  return read_filler_text({folder.write(name, content)});
}

void write_gzipped(const std::filesystem::path& path, std::string_view content) {
  std::filesystem::create_directories(path.parent_path());
  gzFile file = gzopen(path.c_str(), "wb");
  REQUIRE(file != nullptr);
  gzwrite(file, content.data(), content.size());
  REQUIRE(gzclose(file) == Z_OK);
}

// Every sentence once, from the text's start.
std::vector<std::string> sentences_of(const std::string& text, uint64_t seed = 0) {
  const auto filler = make_text_filler(text);
  const auto stream = filler->stream(Rng(seed));
  std::vector<std::string> sentences;
  for (std::string next = stream->next(); !stream->has_repeated(); next = stream->next()) {
    sentences.push_back(next);
  }
  const auto first = std::find_if(sentences.begin(), sentences.end(), [&](const std::string& one) {
    return one.starts_with("\n\n") && text.starts_with(trim(one));
  });
  std::rotate(sentences.begin(), first, sentences.end());
  return sentences;
}

TEST_CASE("built-in filler gives 128,000 words of plain prose with no sentence twice") {
  FillerSource source;
  const auto stream = source.get().stream(Rng(3));
  std::set<std::string> sentences;
  size_t given = 0;
  std::string text;
  for (; text.size() < 800'000; ++given) {
    const std::string sentence = stream->next();
    sentences.emplace(trim(sentence));
    text += sentence;
  }
  CHECK(std::count(text.begin(), text.end(), ' ') > 128'000);
  CHECK(sentences.size() == given);
  CHECK_FALSE(stream->has_repeated());
  CHECK(text.find_first_of("0123456789{}<>|") == std::string::npos);
  for (const char* part : {"  ", " ,", ",,", " key", " code"})
    CHECK(text.find(part) == std::string::npos);
  CHECK(std::all_of(sentences.begin(), sentences.end(), [](const std::string& sentence) {
    return sentence[0] >= 'A' && sentence[0] <= 'Z' && sentence.back() == '.';
  }));
}

TEST_CASE("built-in filler follows the seed, and is the same on every platform") {
  FillerSource source("");
  const Filler& filler = source.get();
  CHECK(filler.stream(Rng(1))->next() == filler.stream(Rng(1))->next());
  CHECK(filler.stream(Rng(1))->next() != filler.stream(Rng(2))->next());
  CHECK(filler.digest() == "99a7e15c6cfc91028876b3c55e53c7713ed901daa424a5059015e254ca6e13ac");
}

TEST_CASE("a filler file gives the same text however it was saved") {
  CHECK(text_of("a.txt", kClean) == kClean);
  CHECK(text_of("a.txt",
                "\xEF\xBB\xBF\r\n  It rained all\r\nday.  We\tstayed in. \r\n \r\n\r\n"
                "Then it\r\ncleared.\r\n") == kClean);
  CHECK(text_of("a.jsonl", kCleanAsRecords) == kClean);
  CHECK(text_of("no-extension", kCleanAsRecords) == kClean);
  const test::TempDir folder;
  write_gzipped(folder.path() / "a.json.gz", kCleanAsRecords);
  write_gzipped(folder.path() / "a.txt.gz", kClean);
  for (const char* name : {"a.json.gz", "a.txt.gz"}) {
    CHECK(FillerSource((folder.path() / name).string()).get().digest() ==
          make_text_filler(std::string(kClean))->digest());
  }
  const std::string unwrapped(200, 'a');
  CHECK(text_of("a.txt", unwrapped + "\nNext.") == unwrapped + "\n\nNext.");
}

TEST_CASE("Project Gutenberg's headers and footers are not filler") {
  const auto book = [](std::string_view body) {
    return fmt::format(
        "Terms of use.\n*** START OF THE PROJECT GUTENBERG EBOOK A LONG\nTITLE ***\n{}\n"
        "End of Project Gutenberg's Title\n\n***END OF THE PROJECT GUTENBERG EBOOK***\nLicence.\n",
        body);
  };
  CHECK(text_of("a.txt", book(kClean)) == kClean);
  CHECK(text_of("a.txt", book("One.") + book("Two.")) == "One.\n\nTwo.");
  CHECK(contains(error_of([&] { text_of("a.txt", book("")); }), "the filler is empty"));
}

TEST_CASE("unusable filler is refused with the file and the cause") {
  const auto refusal = [](std::string_view name, std::string_view content) {
    return error_of([&] { text_of(name, content); });
  };
  CHECK(contains(refusal("a.txt", ""), "a.txt: the filler is empty"));
  CHECK(contains(refusal("a.txt", "\xEF\xBB\xBF \r\n\t\n"), "the filler is empty"));
  CHECK(contains(refusal("a.jsonl", "{\"text\": \" \"}\n"), "the filler is empty"));
  CHECK(contains(refusal("a.jsonl", "{\"text\": \"a\"}\n{\"body\": \"b\"}\n"), "a.jsonl, line 2"));
  CHECK(contains(refusal("a.txt", "Fine.\ncaf\xE9 noir\n"), "a.txt, line 2"));
  CHECK(contains(error_of([] { FillerSource("no/such.txt").get(); }), "no/such.txt"));
}

TEST_CASE("text is cut into sentences, and given once before it counts as repeated") {
  const std::vector<std::string> expected = {"\n\nMr. J. Smith paid 3.50 for it.",
                                             " “Why?” she asked.",
                                             " “Because!”",
                                             " A heading",
                                             "\n\n你好。",
                                             "再见！",
                                             " The end"};
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CHECK(sentences_of(join(expected, "").substr(2), seed) == expected);
  }
  CHECK(sentences_of("x") == std::vector<std::string>{"\n\nx"});
}

TEST_CASE("any text streams as whole characters, in pieces of bounded size") {
  Rng rng(5);
  const std::vector<std::string> parts = split("a,B,é,字,。,.,?,”, ,\n,\n\n,Mr", ',');
  for (int round = 0; round < 200; ++round) {
    std::string raw = "x";
    const uint64_t kinds = 1 + rng.below(parts.size());
    for (int left = rng.between(0, 900); left > 0; --left) raw += parts[rng.below(kinds)];
    const std::string text = text_of("a.txt", raw);
    const auto filler = make_text_filler(text);
    const auto stream = filler->stream(rng);
    bool sound = true;
    while (sound && !stream->has_repeated()) {
      const std::string sentence = stream->next();
      sound = !trim(sentence).empty() && sentence.size() < 700 && !find_invalid_utf8(sentence) &&
              contains(text, trim(sentence));
    }
    CHECK_MESSAGE(sound, text);
  }
}

TEST_CASE("c4 is a validation shard in the Hub's cache") {
  const test::TempDir cache;
  const std::string commit(40, 'a');
  cache.write("datasets--allenai--c4/refs/main", commit);
  write_gzipped(cache.path() / "datasets--allenai--c4/snapshots" / commit /
                    "en/c4-validation.00000-of-00008.json.gz",
                kCleanAsRecords);
  setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  setenv("HF_HUB_OFFLINE", "1", 1);
  CHECK(FillerSource("c4").get().digest() == make_text_filler(std::string(kClean))->digest());
  unsetenv("HF_HUB_CACHE");
  unsetenv("HF_HUB_OFFLINE");
}

TEST_CASE("real books and C4 documents are read as filler") {
  const auto book = test::real_data("books/moby-dick-2701-0.txt");
  const auto c4 = test::real_data("c4/c4_validation_2k.json.gz");
  if (!book || !c4) return;
  const std::string text = read_filler_text({*book});
  CHECK(contains(text, "Call me Ishmael. Some years ago"));
  CHECK(text.find("License") == std::string::npos);
  CHECK(text.find('\r') == std::string::npos);
  CHECK(read_filler_text({*c4}).size() > 4'000'000);
}

}  // namespace
}  // namespace kvstress
