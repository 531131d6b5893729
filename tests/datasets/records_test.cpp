#include <fstream>

#include "common/digest.h"
#include "common/error.h"
#include "common/json.h"
#include "common/rng.h"
#include "common/text.h"
#include "datasets/records.h"
#include "tests/datasets/archives.h"

namespace kvstress::test {
namespace {

using Texts = std::vector<std::string>;

class Files {
 public:
  TempDir dir;
  ReadOptions options{.columns = {"goal", "label"}};

  std::vector<Record> read(const std::string& name, std::string_view content) const {
    std::ofstream(dir.path() / name, std::ios::binary) << content;  // Hundreds of times: no fsync.
    return read_records({dir.path() / name}, options);
  }
  Record record(std::string_view json) const { return read("r.jsonl", json).at(0); }
  // "line:goal:label" for each record.
  std::string summary(const std::string& name, std::string_view content) const {
    Texts parts;
    for (const Record& row : read(name, content)) {
      parts.push_back(fmt::format("{}:{}:{}", row.line(), row.text("goal"), row.integer("label")));
    }
    return join(parts, " ");
  }
  std::string error(const std::string& name, std::string_view content) const {
    return error_of([&] { summary(name, content); });
  }
};

const std::string kFirst = R"({"goal": "a}\"", "label": 0})";
const std::string kSecond = R"({"goal": "b", "label": "1"})";
const std::string kLines = kFirst + "\n" + kSecond + "\n";
constexpr const char* kSummary = "1:a}\":0 2:b:1";

TEST_CASE_FIXTURE(Files, "rows may end in CR alone, with LF inside a cell") {
  CHECK(summary("mac.csv", "goal,label\r\"a\nb\",0\rc,1\r") == "2:a\nb:0 4:c:1");
  CHECK(summary("mixed.csv", "goal,label\ra,0\r\nc,1\r\n") == "2:a:0 3:c:1");
  CHECK(summary("inner.csv", "goal,label\r\n\"a\rb\",0\r\n") == "2:a\rb:0");
}

TEST_CASE_FIXTURE(Files, "JSON records know their lines, in every layout") {
  CHECK(summary("a.jsonl", kLines) == kSummary);
  CHECK(summary("no-extension", kFirst + "\r" + kSecond) == kSummary);
  CHECK(summary("a.json", "\xEF\xBB\xBF\r\n" + kFirst + "\r\n \r\n" + kSecond) == "2:a}\":0 4:b:1");
  CHECK(summary("a.jsonl", "[" + kFirst + "," + kSecond + "]") == "1:a}\":0 1:b:1");
  CHECK(summary("a.json", "[\n" + kFirst + ",\n{\n\"goal\":\n\"b\",\"label\":1}\n]\n") ==
        "2:a}\":0 3:b:1");
  CHECK(summary("a.json", kSecond) == "1:b:1");
  CHECK(summary("a.json", R"({"v": [1], "data": [)" + kSecond + "," + kSecond + "]}") ==
        "1:b:1 1:b:1");
  CHECK(summary("a.json", R"({"x":)" + kSecond + R"(,"y":)" + kSecond + "}") == "1:b:1 1:b:1");

  CHECK(summary("a.jsonl", R"({"x": [NaN], "goal": "\"NaN", "label": 1})") == "1:\"NaN:1");

  std::string utf16 = "\xFF\xFE";
  for (const char c : kLines) utf16 += {c, '\0'};
  CHECK(summary("a.jsonl", utf16) == kSummary);
}

TEST_CASE_FIXTURE(Files, "broken JSON is refused with its line, never passed over") {
  CHECK(contains(error("a.jsonl", kLines + R"({"goal": "c")" + "\n" + kLines), "a.jsonl, line 3,"));
  CHECK(contains(error("a.jsonl", kLines + R"({"goal": "c)" + "\n" + kLines), "a.jsonl, line 3,"));
  CHECK(contains(error("a.jsonl", kLines + "# note\n"), "line 3: not valid JSON: remove this"));
  CHECK(contains(error("a.jsonl", kLines + "null\n"), "line 3: no column"));
  CHECK(contains(error("a.json", "[" + kSecond + ", {x}]"), "line 1, column 32"));
  CHECK(contains(error("a.json", "[" + kSecond + ",\n"), "may be cut off"));
  CHECK(contains(error("a.json", "[" + kLines + "]"), "line 2: not valid JSON: a comma"));
  CHECK(contains(error("a.json", "[" + kSecond + "]\n[" + kSecond + "]"), "line 2"));
  CHECK(contains(error("a.json", std::string(100'000, '[')), "nested deeper"));
  CHECK(contains(error("a.jsonl", kLines + "{\"goal\": \"caf\xE9\"}"), "line 3: byte 0xE9"));
  CHECK(contains(error("a.json", R"({"train": [)" + kSecond + R"(], "test": [)" + kSecond + "]}"),
                 "the columns are train, test"));
}

TEST_CASE_FIXTURE(Files, "files that hold no data say what they are") {
  for (const char* empty : {"", " \n\n", "[]", "goal,label\n"}) {
    CHECK(contains(error("a", empty), "holds no records"));
  }
  CHECK(contains(error("a.jsonl", "version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"));
  CHECK(contains(error("a.csv", "\n<!DOCTYPE html>\n"), "web page"));
  CHECK(contains(error("a.xlsx", zipped({{"[Content_Types].xml", "x"}})), "save it as CSV"));
  CHECK(contains(error_of([&] { read_records({dir.path() / "none"}); }), "No such file"));
  CHECK(contains(error_of([&] { read_records({dir.path()}); }), "Is a directory"));
}

TEST_CASE_FIXTURE(Files, "compression is recognised by content") {
  CHECK(summary("a.json.gz", gzipped(kLines)) == kSummary);
  CHECK(summary("a.json", gzipped(kLines.substr(0, 9)) + gzipped("") + gzipped(kLines.substr(9)) +
                              std::string(3, '\0')) == kSummary);
  CHECK(summary("a.zst", zstd_compressed(kFirst + "\n") + zstd_compressed(kSecond)) == kSummary);
  CHECK(summary("a.zip", zipped({{"a.jsonl", kLines}, {"__MACOSX/._a.jsonl", "x"}})) == kSummary);
  CHECK(content_sha256({dir.path() / "a.json.gz"}) == sha256(kLines));
  CHECK(DataFile{"x/Dev.JSONL.gz"}.extension() == ".jsonl");
}

TEST_CASE_FIXTURE(Files, "a compressed file that is cut anywhere is an error, not a shorter file") {
  for (const std::string& whole : {gzipped(kLines), zstd_compressed(kLines)}) {
    for (size_t size = 4; size < whole.size(); ++size) {
      CHECK(contains(error("a", whole.substr(0, size)), "cut off"));
    }
    CHECK(contains(error("a", whole + "junk after the end"), "damaged"));
  }
  std::string gzip = gzipped(kLines);
  gzip[gzip.size() - 8] ^= 1;  // Its checksum.
  CHECK(contains(error("a.gz", gzip), "damaged"));
  std::string archive = zipped({{"a.jsonl", kLines}});
  CHECK(contains(error("a.zip", archive.substr(0, archive.size() - 30)), "zip archive"));
  archive[archive.rfind("PK\1\2") + 16] ^= 1;  // The member's checksum.
  CHECK(contains(error("a.zip", archive), "damaged"));
}

TEST_CASE_FIXTURE(Files, "a caller that stops early never reaches the rest of the file") {
  std::string text;
  while (text.size() < 300'000) text += kLines;
  const DataFile file{dir.write("c4.json.gz", gzipped(text) + "damage")};
  size_t seen = 0;
  for_each_record(file, [&](const Record&) { return ++seen < 3; });
  CHECK(seen == 3);
  CHECK(contains(error_of([&] { content_sha256(file); }), "damaged"));
}

TEST_CASE_FIXTURE(Files, "a file that expands without bound is refused") {
  const std::string mebibyte = gzipped(std::string(1 << 20, ' '));
  std::string bomb;
  for (int i = 0; i < 1000; ++i) bomb += mebibyte;
  CHECK(contains(error("a.gz", bomb), "expands to over 200 times its size"));
}

TEST_CASE_FIXTURE(Files, "a zip member is named by the end of its path") {
  const auto path =
      dir.write("d.zip", zipped({{"v1/Main/test.txt", "main"}, {"v1/Extra/test.txt", "extra"}}));
  CHECK(zip_members(path) == Texts{"v1/Extra/test.txt", "v1/Main/test.txt"});
  CHECK(read_data_text({path, "main/test.txt"}) == "main");
  CHECK(read_data_text(DataFile::parse(path / "v1/Extra/test.txt")) == "extra");
  CHECK(contains(error_of([&] { read_data_text({path, "test.txt"}); }), "name one of its members"));
  CHECK(contains(error_of([&] { read_data_text({path, "st.txt"}); }), "has no member st.txt"));
}

TEST_CASE_FIXTURE(Files, "tables give the same records however they were saved") {
  SUBCASE("with the columns known") {}
  SUBCASE("without") { options.columns.clear(); }
  CHECK(summary("a.csv", "goal,label\n\"a, b\",0\nc,1") == "2:a, b:0 3:c:1");
  CHECK(summary("a.csv", "\xEF\xBB\xBFGoal;LABEL\r\na, b;0\r\nc;1.0\r\n") == "2:a, b:0 3:c:1");
  CHECK(summary("a.txt", "goal\tlabel\na, b\t0\nc\t1\n") == "2:a, b:0 3:c:1");
  CHECK(summary("a.csv", "goal, label\n\"a, b\", \"0\"\nc, 1\n") == "2:a, b:0 3:c:1");
  CHECK(summary("a.csv", "sep=|\ngoal|label\na, b|0\n") == "3:a, b:0");
  CHECK(summary("a.csv", "My quiz\n\ngoal,label\na,0\n,\n\nc,1\n") == "4:a:0 7:c:1");
  CHECK(summary("a.csv", "Quiz,,\nMade,today,\nid,goal,label\n7,a,0\n") == "4:a:0");
  CHECK(summary("a.csv", ",goal,label,\n0,\"a\n\"\"b\"\"\",0,\n1,5\" nail,1,\n") ==
        "2:a\n\"b\":0 4:5\" nail:1");
}

TEST_CASE_FIXTURE(Files, "a table of one column keeps its commas") {
  CHECK(read("a.csv", "goal\nOne, two\n\"Three, four\"\n")[0].text("goal") == "One, two");
}

TEST_CASE_FIXTURE(Files, "quotes in TSV are text unless the whole file quotes") {
  CHECK(summary("a.tsv", "goal\tlabel\n\"a\"\t0\n\"b\"\"\"\t1\n") == "2:a:0 3:b\":1");
  CHECK(summary("a.tsv", "goal\tlabel\n\"a\"\t0\n\"b\" c\t1\n") == "2:\"a\":0 3:\"b\" c:1");
  CHECK(summary("a.tsv", "goal\tlabel\n\"a\t0\nb\t1\n") == "2:\"a:0 3:b:1");
  CHECK(contains(error("a.tsv", "goal\tlabel\n\"a\t0\nb\"\t1\n"), "1 rows if its quotes enclose"));
}

TEST_CASE_FIXTURE(Files, "a row that does not fit is refused with its line") {
  const std::string good = "goal,label\na,0\nb,1\n";
  CHECK(contains(error("a.csv", good + "c, d,1\n"), "line 4: 3 cells, but the header on line 1"));
  CHECK(contains(error("a.csv", good + "Total\n"), "line 4: 1 cells"));
  CHECK(contains(error("a.csv", good + "\"c,0\nd,1\n"), "line 4: a quoted cell is never closed"));
  CHECK(contains(error("a.csv", good + "\"c\" d,0\n"), "line 4: text follows a closing quote"));
  CHECK(contains(error("a.csv", good + good), "line 4: the header stands here again"));
  CHECK(contains(error("a.csv", good + "c,\n"), "line 4, column \"label\": expected a whole"));
  CHECK(contains(error("a.csv", "goal,label,goal\na,0,b\n"), "\"goal\" twice"));
  CHECK(contains(error("a.csv", "a,0\nb,1\n"), "no column"));
}

TEST_CASE_FIXTURE(Files, "random cells survive a round trip through CSV") {
  const Texts pieces = {"a", "é", " ", ",", ";", "\t", "|", "\"", "\n", "'", "[", "goal"};
  Rng rng(11);
  for (int round = 0; round < 150; ++round) {
    const char separator = rng.pick(std::string_view(",;|"));
    std::string text = fmt::format("goal{}label\n", separator);
    Texts expected;
    for (int row = rng.between(1, 6); row > 0; --row) {
      std::string cell;
      for (int n = rng.between(0, 6); n > 0; --n) cell += rng.pick(pieces);
      const auto line = std::count(text.begin(), text.end(), '\n') + 1;
      expected.push_back(fmt::format("{}:{}:{}", line, cell, row));
      const bool plain = cell.find_first_of({separator, '"', '\n'}) == std::string::npos;
      text += plain ? cell : '"' + join(split(cell, '"'), "\"\"") + '"';
      text += fmt::format("{}{}\n", separator, row);
    }
    INFO(text);
    CHECK(summary("a.csv", text) == join(expected, " "));
  }
}

TEST_CASE_FIXTURE(Files, "random damage gives records or an Error") {
  Rng rng(3);
  const Texts sound = {kLines, "[" + kFirst + ",\n" + kSecond + "]",
                       read_file(fixture("datasets/quiz.csv"))};
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    std::string text = rng.pick(sound);
    for (int n = rng.between(1, 3); n > 0; --n) {
      text[rng.below(text.size())] = rng.pick(std::string_view("{}[]\",:\\\n\t'() x"));
    }
    const auto touch_all = [&] {
      for (const Record& row : read("a", text)) row.find("choices.text.0");
    };
    refused += error_of(touch_all) == "(no error)" ? 0 : 1;
  }
  CHECK(refused > 50);
  CHECK(refused < 300);
}

TEST_CASE_FIXTURE(Files, "a list of labels has one record a line") {
  const std::vector<Record> labels = read("dev-labels.lst",
                                          "\xEF\xBB\xBF"
                                          "1\r\n\r\n 2 \r\nx");
  REQUIRE(labels.size() == 3);
  CHECK(labels[0].integer() == 1);
  CHECK(labels[1].integer() == 2);
  CHECK(
      contains(error_of([&] { labels[2].integer(); }), "dev-labels.lst, line 4: expected a whole"));
}

TEST_CASE_FIXTURE(Files, "paths reach into records") {
  const Record row = record(
      R"({"question": {"choices": [{"text": "x", "n": 1}, {"text": "y"}]}, "a.b": 1,
          "Answer Key": " B", "gone": null, "like_list": "[1, 2]", "x_y": 1, "x-y": 2})");
  CHECK(row.texts("question.choices.text") == Texts{"x", "y"});
  CHECK(row.text("question.choices[1].text") == "y");
  CHECK(row.text("question.choices.0.n") == "1");
  CHECK(row.integer("a.b") == 1);
  CHECK(row.text("answerKey") == " B");
  CHECK(row.integer("x-y") == 2);
  CHECK(!row.has("gone"));
  CHECK(!row.has("question.choices.2"));
  CHECK(!row.has("question.choices.-1"));
  CHECK(!row.is_list("like_list"));
  CHECK(row.texts("like_list") == Texts{"1", "2"});
  CHECK(contains(error_of([&] { row.items("question.choices.n"); }),
                 "line 1, column \"question.choices[1]\": no column \"n\"; the columns are text"));
  CHECK(contains(error_of([&] { row.text("gone"); }), "is null"));
  CHECK(contains(error_of([&] { row.text("question"); }), "expected text"));
  CHECK(contains(error_of([&] { row.text("xy"); }), "could be \"x_y\" or \"x-y\""));
}

TEST_CASE_FIXTURE(Files, "numbers may be texts, but are never guessed") {
  const auto value = [&](const std::string& json) {
    return record("{\"v\":" + json + "}").at("v");
  };
  for (const char* three : {"3", "3.0", "\"3\"", "\" +3 \"", "\"3.0\"", "\"03\""}) {
    CHECK(value(three).integer() == 3);
  }
  for (const char* bad :
       {"3.5", "\"\"", "\"3a\"", "\"1,000\"", "\"1.000\"", "true", "1e30", "[3]"}) {
    CHECK(contains(error_of([&] { value(bad).integer(); }), "expected a whole number"));
  }
  CHECK(value("\"-2.5\"").real() == -2.5);
  CHECK(contains(error_of([&] { value("\"2,5\"").real(); }), "expected a number"));
  CHECK(value("\"TRUE\"").flag());
  CHECK(!value("0").flag());
  for (const char* bad : {"\"['a', ..., 'z']\"", "\"['a'\"", "\"a, b\"", "\"[a, b]\""}) {
    CHECK(contains(error_of([&] { value(bad).items(); }), "expected a list"));
  }
}

Texts answers_in_cell(const std::string& cell) {
  return Record(Json::object({{"a", cell}}), {.file = "f.csv", .line = 2, .is_table = true})
      .one_or_more_texts("a");
}

TEST_CASE("a cell's list is read however Python, NumPy or R printed it") {
  for (const std::string cell :
       {"('Paris', 'paris')", "{'Paris', 'paris'}", "[u'Paris', b'paris',]", "['Paris'\n 'paris']",
        "[np.str_('Paris'), np.str_('paris')]", "(np.str_('Paris'), \"paris\")",
        "array(['Paris', 'paris'], dtype='<U5')", "np.array(['Paris', 'paris'])",
        "list(['Paris', 'paris'])", "frozenset({'Paris', 'paris'})",
        "dict_keys(['Paris', 'paris'])", "c(\"Paris\", \"paris\")"}) {
    INFO(cell);
    CHECK(answers_in_cell(cell) == Texts{"Paris", "paris"});
  }
  for (const std::string cell : {"[np.str_('Paris')]", "('Paris',)", "{'Paris'}"}) {
    CHECK(answers_in_cell(cell) == Texts{"Paris"});
  }
  CHECK(answers_in_cell("[np.int64(7), np.float64(0.5), np.True_]") == Texts{"7", "0.5", "true"});
  CHECK(answers_in_cell("(7,)") == Texts{"7"});
  CHECK(answers_in_cell("[\"('a', 'b')\"]") == Texts{"('a', 'b')"});
}

TEST_CASE("a cell that may be a list is refused if it cannot be read, and a text is a text") {
  for (const std::string& cell :
       Texts{"['a' 'b' ... 'z']", "[1 2 ... 9]", "['Paris', 'par...", "['Paris', 'paris'",
             "[Paris, paris]", "[\u2018Paris\u2019, \u2018paris\u2019]", "[Decimal('1.5')]",
             "('a', 'it's')", "np.str_('Paris')", "{'text': ['Paris'], 'answer_start': [3]}",
             std::string(500, '[') + "'a'" + std::string(500, ']')}) {
    INFO(cell);
    CHECK(contains(error_of([&] { answers_in_cell(cell); }),
                   "f.csv, line 2, column \"a\": cannot tell whether"));
  }
  for (const std::string cell : {"Paris",
                                 "Paris, France",
                                 "(3, 4)",
                                 "{1, 2}",
                                 "(A)",
                                 "(B) Paris, France",
                                 "[0, 1)",
                                 "[a, b]",
                                 "[1, \\infty]",
                                 "[citation needed]",
                                 "(\"Heroes\")",
                                 "(I Can't Get No) Satisfaction",
                                 "()",
                                 "(Don't Fear) The Reaper, it's",
                                 "{\"city\": \"Paris\"}",
                                 "print(['a', 'b'])",
                                 "set(x)",
                                 "c(5, 2)",
                                 "[laughs] 'no'",
                                 ""}) {
    CHECK(answers_in_cell(cell) == Texts{cell});
  }
}

TEST_CASE("any texts come back from a printed list") {
  Rng rng(7);
  const Texts pieces = {"a", " ", ",", "'", "\"", "\\", "(", ")", "[", "]", "{", "}", ":", "é"};
  const Texts brackets = {"[]", "()", "{}"};
  for (int round = 0; round < 2000; ++round) {
    const std::string& pair = brackets[rng.below(brackets.size())];
    const bool is_numpy = rng.below(2) == 0;
    Texts texts(1 + rng.below(3));
    std::string cell(1, pair[0]);
    for (std::string& text : texts) {
      cell += is_numpy ? "np.str_('" : "'";
      for (uint64_t left = rng.below(5); left > 0; --left) {
        const std::string& piece = pieces[rng.below(pieces.size())];
        text += piece;
        cell += piece == "'" || piece == "\\" ? "\\" + piece : piece;
      }
      cell += is_numpy ? "'), " : "', ";
    }
    INFO(cell);
    CHECK(answers_in_cell(cell + pair[1]) == texts);
  }
}

TEST_CASE("one table is the same in each format that pandas and pyarrow write") {
  const std::vector<Record> expected = read_records({fixture("datasets/quiz.jsonl")});
  REQUIRE(expected.size() == 3);
  CHECK(expected[0].texts("choices.text") == Texts{"it's", "a \"b\"", "c\\d"});
  for (const std::string name : {"csv", "tsv", "parquet", "arrow", "feather"}) {
    INFO(name);
    const DataFile file{fixture("datasets/quiz." + name)};
    if (!name.ends_with("sv") && !has_arrow_support()) {
      CHECK(contains(error_of([&] { read_records(file); }), "Convert it to JSON Lines"));
      continue;
    }
    const std::vector<Record> found = read_records(file);
    REQUIRE(found.size() == expected.size());
    for (size_t i = 0; i < found.size(); ++i) {
      CHECK(found[i].text("question") == expected[i].text("question"));
      CHECK(found[i].texts("choices.text") == expected[i].texts("choices.text"));
      CHECK(found[i].texts("endings") == expected[i].texts("endings"));
      CHECK(found[i].is_list("endings"));
      CHECK(found[i].integer("label") == expected[i].integer("label"));
      CHECK(found[i].real("weight") == expected[i].real("weight"));
      CHECK(found[i].flag("hard") == expected[i].flag("hard"));
    }
    if (name.ends_with("sv")) continue;
    CHECK(found[2].place().ends_with(", row 3"));
    const TempDir dir;
    const DataFile cut{dir.write("cut", read_file(file.path).substr(0, 900))};
    CHECK(contains(error_of([&] { read_records(cut); }), "cannot read"));
  }
}

TEST_CASE("publishers' files have their official counts") {
  const auto root = real_data("");
  if (!root) return;
  const std::map<std::string, size_t> counts = {
      {"piqa/valid.jsonl", 1838},
      {"piqa/valid-labels.lst", 1838},
      {"mathqa/test.json", 2985},
      {"arc-easy/test.json", 2376},
      {"c4/c4_validation_2k.json.gz", 2000},
      {"squad/xquad.en.json", 1},
      {"openbookqa/OpenBookQA-V1-Sep2018.zip/Main/train.jsonl", 4957},
      {"openbookqa/OpenBookQA-V1-Sep2018.zip/Main/train.tsv", 4957},
  };
  for (const auto& [name, count] : counts) {
    CHECK(read_records(DataFile::parse(*root / name)).size() == count);
  }
}

}  // namespace
}  // namespace kvstress::test
