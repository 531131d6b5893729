#include "evaluator/runners/predictions/predictions_runner.h"

#include "common/error.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/plan/manifest.h"
#include "records/references.h"
#include "tasks/echo.h"

namespace kvstress {
namespace {

// Ids such as uuid/1024/0 are the same for every seed and model. A digest is not.
void refuse_other_probe(const ProbeFile& file, const ProbeLine& probe, const Record& line) {
  for (const auto& own : probe.digests) {
    const std::string& column = own.first;
    if (!is_filled(line, column)) continue;
    const std::string digest(trim(line.text(column)));
    if (digest == own.second) continue;
    const auto owner = std::ranges::find_if(file.probes, [&](const ProbeLine& other) {
      return other.digests.contains(column) && other.digests.at(column) == digest;
    });
    line.at(column).refuse(fmt::format(
        "this is not the digest of the probe \"{}\" in {}, so the prediction answers another: {}",
        probe.id, file.name,
        owner != file.probes.end() ? fmt::format("the probe \"{}\"", owner->id)
                                   : "one made with another seed, model or setting"));
  }
}

// A model may recite its prompt now and then, within its cap. A program that fails to cut the
// prompt off does so in all its predictions.
class EchoCheck {
 public:
  void note(const ProbeLine& probe, const Record& line) {
    Count& count = by_task_[probe.record.cell.task];
    ++count.predictions;
    const std::optional<Echo> echo = find_echo(line.text("prediction"), probe.text, probe.form);
    if (!echo) return;
    const int cap = probe.text.max_new_tokens;
    if (echo->sign == Echo::Sign::kCertain || (cap > 0 && echo->exceeds(cap))) refuse(line.place());
    if (echo->sign == Echo::Sign::kLikely && count.echoes++ == 0) count.first_place = line.place();
  }

  void finish() const {
    for (const auto& [task, count] : by_task_) {
      if (2 * count.echoes > count.predictions) refuse(count.first_place);
    }
  }

 private:
  struct Count {
    int predictions = 0;
    int echoes = 0;
    std::string first_place;
  };

  [[noreturn]] static void refuse(const std::string& place) {
    throw Error(
        "{}: the prediction repeats the prompt, and would be scored for what the prompt says. "
        "Give only the new tokens: transformers' generate() returns the prompt too, so decode "
        "output[0, input_ids.shape[1]:]",
        place);
  }

  std::map<std::string, Count> by_task_;
};

Answer read_answer(const ProbeLine& probe, const PredictionSet& set, const Record& line) {
  Answer answer{probe.record};
  SampleRecord& record = answer.record;
  record.cell = {record.cell.task, record.cell.length, set.name, set.budget, set.regime};
  const std::string prediction = line.text("prediction");
  if (is_error_message(prediction, probe.text)) {
    line.at("prediction")
        .refuse("is an error message, and no model's reply; answer this probe again");
  }
  if (trim(prediction).empty()) record.warnings.emplace_back("the prediction is empty");
  const Reply reply = parse_reply(prediction, probe.form);
  answer.add_response({&reply, 1});
  if (const auto bytes = is_filled(line, "bytes") ? line.integer("bytes") : set.bytes) {
    if (*bytes < 1) line.at("bytes").refuse("must be above zero");
    record.cache = {
        .peak_bytes = *bytes, .mean_bytes = static_cast<double>(*bytes), .declared = true};
  }
  return answer;
}

using Answers = std::map<CellKey, std::map<int, Answer>>;

void read_answers(const ProbeFile& file, const PredictionSet& set, Answers& answers) {
  std::vector<size_t> answered_at(file.probes.size());  // A line, or 0.
  EchoCheck echoes;
  const auto add = [&](const Record& line) {
    const std::string id(trim(line.text("id")));
    const auto probe = file.by_id.find(id);
    if (probe == file.by_id.end()) {
      line.refuse(fmt::format("unknown id \"{}\": {} has no such probe", id, file.name));
    }
    if (const size_t earlier = std::exchange(answered_at[probe->second], line.line())) {
      line.refuse(fmt::format("the id \"{}\" is repeated from line {}", id, earlier));
    }
    refuse_other_probe(file, file.probes[probe->second], line);
    echoes.note(file.probes[probe->second], line);
    const Answer answer = read_answer(file.probes[probe->second], set, line);
    if (!answers[answer.record.cell].emplace(answer.record.sample, answer).second) {
      throw Error("two sets of predictions are named {}", set.name);
    }
    return true;
  };
  for_each_record(DataFile::parse(set.file), add, {.columns = {"id", "prediction"}});
  echoes.finish();
  const auto first = std::find(answered_at.begin(), answered_at.end(), 0);
  if (first == answered_at.end()) return;
  throw Error("{}: the prediction for {} of the {} probes is missing, first for the id \"{}\"",
              set.file.string(), std::count(first, answered_at.end(), 0), file.probes.size(),
              file.probes[first - answered_at.begin()].id);
}

void declare(PredictionSet& set, std::string_view key, std::string_view value) {
  const std::string name = ascii_lower(trim(key));
  if (name == "budget") {
    set.budget = Budget(value).text();
  } else if (name == "regime") {
    set.regime = parse_regime(value);
  } else if (name == "bytes") {
    const SettingValue bytes{"bytes", {std::string(value)}};
    set.bytes = parse_integer(value) ? bytes.whole64(1, INT64_MAX) : bytes.bytes();
  } else {
    set.name += fmt::format(":{}={}", key, value);
  }
}

class PredictionsRunner final : public Runner {
 public:
  PredictionsRunner(const ProbeFile& probes, std::span<const PredictionSet> sets) : sets_(sets) {
    for (const PredictionSet& set : sets) read_answers(probes, set, answers_);
  }

  Origin origin() const override {
    return {std::string(build_id()), std::string(kPredictionsDevice)};
  }

  std::vector<CellKey> cells(const TaskSet& samples, Manifest& /*manifest*/) override {
    std::vector<CellKey> keys;
    for (const PredictionSet& set : sets_) {
      keys.push_back({samples.name, samples.length, set.name, set.budget, set.regime});
    }
    return keys;
  }

  void run(const Jobs& jobs) override {
    while (const std::optional<Job> job = jobs.next()) {
      std::vector<Answer> answers;
      for (const int cell : job->cells) {
        answers.push_back(std::move(answers_.at(jobs.planned.cells[cell]).at(job->index)));
      }
      jobs.finish(*job, std::move(answers));
    }
  }

 private:
  std::span<const PredictionSet> sets_;
  Answers answers_;
};

}  // namespace

PredictionSet parse_prediction_set(std::string_view text) {
  constexpr size_t kNone = std::string_view::npos;
  size_t end = text.find_first_of(":=");
  PredictionSet set{.name = std::string(trim(text.substr(0, end)))};
  while (end != kNone && text[end] == ':') {
    const size_t key = end + 1;
    const size_t equals = text.find('=', key);
    end = equals == kNone ? kNone : text.find_first_of(":=", equals + 1);
    if (end == kNone) break;
    declare(set, text.substr(key, equals - key), text.substr(equals + 1, end - equals - 1));
  }
  if (end == kNone || set.name.empty() || end + 1 == text.size()) {
    throw Error(
        "cannot read the predictions \"{}\"; write NAME=FILE, or "
        "NAME:budget=20%:regime=streaming:bytes=9M=FILE",
        text);
  }
  set.file = text.substr(end + 1);
  const Label label = take_label(set.name);
  set.name = label.name;
  set.label = label.text;
  if (ascii_lower(set.name) != kFullPolicy) return set;
  if (set.budget || set.regime) throw Error("\"{}\": full has no budget or regime", text);
  set.name = kFullPolicy;
  return set;
}

void refuse_shared_file(std::span<const PredictionSet> sets) {
  const auto full = std::ranges::find(sets, kFullPolicy, &PredictionSet::name);
  if (full == sets.end()) return;
  const DataFile reference = DataFile::parse(full->file);
  for (const PredictionSet& set : sets) {
    const DataFile file = DataFile::parse(set.file);
    std::error_code missing;  // Reading it will say so.
    if (set.name != kFullPolicy && file.member == reference.member &&
        std::filesystem::equivalent(file.path, reference.path, missing)) {
      throw Error(
          "the predictions full ({}) and {} ({}) are the same file, so comparing them would show "
          "nothing",
          reference.name(), set.name, file.name());
    }
  }
}

std::unique_ptr<Runner> make_predictions_runner(const ProbeFile& probes,
                                                std::span<const PredictionSet> sets) {
  return std::make_unique<PredictionsRunner>(probes, sets);
}

}  // namespace kvstress
