// Questions with the paragraphs that answer them, from SQuAD's or HotpotQA's files.
#pragma once

#include "common/options.h"
#include "tasks/task.h"

namespace kvstress {

enum class QaDataSet { kSquad1, kSquad2, kHotpot };

struct QaParagraph {
  std::string text;
  std::string article;  // SQuAD's title. HotpotQA's opens the text instead.
};

struct QaQuestion {
  std::string text;
  std::vector<std::string> answers;  // Any of them is right.
  std::vector<int> paragraphs;       // Those that come with it.
  std::string place;
};

struct QaData {
  std::vector<QaParagraph> paragraphs;  // No two have the same text.
  std::vector<QaQuestion> questions;    // In the file's order, without the unanswerable ones.
  int unanswerable = 0;
  std::vector<std::string> warnings;
  std::string source;
  int64_t official_questions = 0;

  std::string digest() const;
};

// The task's key that names the file of questions.
struct QaFileKey {
  QaFileKey(Options& options, std::string_view key);

  std::string name;
  std::optional<std::string> path;
};

// From `file`, else from `--data-dir`, else downloaded. The publisher's layout or the Hub's.
QaData load_qa_data(QaDataSet set, const QaFileKey& file, const TaskSetup& setup);

}  // namespace kvstress
