#include "tasks/imports/qa_data.h"

#include <unordered_map>

#include "common/digest.h"
#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/records.h"
#include "datasets/splits.h"
#include "tasks/imports/benchmark_files.h"
#include "tasks/standard/item.h"

namespace kvstress {
namespace {

struct QaOrigin {
  std::vector<std::string> folders;
  std::string file;  // The publisher's name for it.
  SplitSource download;
  int64_t answerable = 0;
};

QaOrigin origin_of(QaDataSet set) {
  if (set == QaDataSet::kHotpot) {
    const std::string file = "hotpot_dev_distractor_v1.json";
    return {{"hotpotqa", "hotpot_qa", "hotpot"},
            file,
            {.hub_id = "hotpotqa/hotpot_qa",
             .config = "distractor",
             .split = "validation",
             .count = 7405,
             // The publisher's host is gone. RULER and lm-eval take this copy.
             .hub_file = file,
             .hub_file_repo = "namlh2004/hotpotqa@7e54db4656209750ff487f6fdf8e39a66dba136b"},
            7405};
  }
  const bool second = set == QaDataSet::kSquad2;
  const std::string file = second ? "dev-v2.0.json" : "dev-v1.1.json";
  return {
      {"squad", "squad_v2"},
      file,
      {.hub_id = second ? "rajpurkar/squad_v2" : "rajpurkar/squad",
       .config = second ? "squad_v2" : "plain_text",
       .split = "validation",
       .count = second ? size_t{11873} : size_t{10570},
       .url = "https://rajpurkar.github.io/SQuAD-explorer/dataset/" + file,
       .url_sha256 = second ? "80a5225e94905956a6446d296ca1093975c4d3b3260f1d6c8f68bc2ab77182d8"
                            : "95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9",
       .file_holds_records = false},
      second ? 5928 : 10570};
}

WantedFile development_file(const QaOrigin& origin, const std::string& key) {
  return {.folders = origin.folders,
          .example = origin.file,
          .key = key,
          .suitability = [file = origin.file](const std::string& path) {
            if (path_names(path, "train") || path_names(path, "fullwiki")) return 0;
            if (path_names(path, file)) return 3;
            return path_names(path, "dev") || path_names(path, "validation") ? 2 : 1;
          }};
}

class QaReader {
 public:
  QaReader(QaData& data, EmptyColumns& empty) : data_(data), empty_(empty) {}

  // An article with all its paragraphs, or one row of the Hub's copy.
  void add_squad(const Record& record) {
    if (record.has("data")) {
      for (const Record& article : record.items("data")) add_squad(article);
      return;
    }
    const std::string title = record.has("title") ? record.text("title") : "";
    if (record.has("context") || record.has("question")) {
      empty_.note(record, "context");
      add_squad_question(record, number_of({record.text("context"), title}));
      return;
    }
    for (const Record& paragraph : record.items("paragraphs")) {
      empty_.note(paragraph, "context");
      const int number = number_of({paragraph.text("context"), title});
      for (const Record& question : paragraph.items("qas")) add_squad_question(question, number);
    }
  }

  void add_hotpot(const Record& record) {
    std::vector<int> paragraphs;
    const auto add = [&](const Record& title, const Record& sentences) {
      add_new(paragraphs, number_of({title.text() + "\n" + join(sentences.texts(), "")}));
    };
    const Record context = record.at("context");
    if (context.is_list()) {
      for (const Record& pair : context.items()) add(pair.at("0"), pair.at("1"));
    } else {
      const std::vector<Record> titles = context.items("title");
      const std::vector<Record> sentences = context.items("sentences");
      if (titles.size() != sentences.size()) context.refuse("needs a title for each paragraph");
      for (size_t i = 0; i < titles.size(); ++i) add(titles[i], sentences[i]);
    }
    if (paragraphs.empty()) context.refuse("has no paragraph");
    add_question(record, {record.text("answer")}, std::move(paragraphs));
  }

 private:
  int number_of(QaParagraph paragraph) {
    const auto [entry, is_new] = numbers_.emplace(paragraph.text, data_.paragraphs.size());
    if (is_new) data_.paragraphs.push_back(std::move(paragraph));
    return entry->second;
  }

  void add_squad_question(const Record& question, int paragraph) {
    const bool impossible = question.has("is_impossible") && question.flag("is_impossible");
    std::vector<std::string> answers;
    if (!impossible && question.is_list("answers")) {
      for (const Record& answer : question.items("answers")) answers.push_back(answer.text("text"));
    } else if (!impossible) {
      answers = question.at("answers").texts("text");
    }
    if (answers.empty()) {
      ++data_.unanswerable;
      return;
    }
    add_question(question, std::move(answers), {paragraph});
  }

  void add_question(const Record& record, std::vector<std::string> answers,
                    std::vector<int> paragraphs) {
    for (const std::string& answer : answers) {
      if (trim(answer).empty()) record.refuse("an answer is empty");
    }
    empty_.note(record, "question");
    data_.questions.push_back({std::string(trim(record.text("question"))), std::move(answers),
                               std::move(paragraphs), record.place()});
  }

  QaData& data_;
  EmptyColumns& empty_;
  std::unordered_map<std::string, int> numbers_;
};

}  // namespace

std::string QaData::digest() const {
  Digest digest;
  for (const QaParagraph& paragraph : paragraphs) {
    digest.add_part(paragraph.article).add_part(paragraph.text);
  }
  for (const QaQuestion& question : questions) {
    digest.add_part(question.text).add_part(join(question.answers, "\n"));
    for (const int paragraph : question.paragraphs) digest.add_part(std::to_string(paragraph));
  }
  return digest.finish();
}

QaFileKey::QaFileKey(Options& options, std::string_view key)
    : name(key), path(options.text(key, "from --data-dir, else downloaded", "the questions")) {}

QaData load_qa_data(QaDataSet set, const QaFileKey& file, const TaskSetup& setup) {
  const QaOrigin origin = origin_of(set);
  QaData data{.official_questions = origin.answerable};
  DataFile found;
  if (file.path || setup.data_dir) {
    found = file.path ? DataFile::parse(*file.path)
                      : require_wanted_file(*setup.data_dir, development_file(origin, file.name));
    data.source = found.name();
  } else {
    const DownloadedSplit downloaded = download_split(origin.download);
    found = downloaded.file;
    data.source = downloaded.origin;
  }
  EmptyColumns empty;
  QaReader reader(data, empty);
  const auto add = [&](const Record& record) {
    set == QaDataSet::kHotpot ? reader.add_hotpot(record) : reader.add_squad(record);
    return true;
  };
  for_each_record(found, add, {.columns = {"paragraphs", "context", "question"}});
  if (data.questions.empty()) throw Error("{}: no question in it has an answer", found.name());
  empty.refuse_if_always_empty();
  data.warnings = empty.warnings();
  return data;
}

}  // namespace kvstress
