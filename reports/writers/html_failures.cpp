// The page's list of failed samples, which shows where each reply departs from its answer.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "reports/escape.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

// Alignment takes time and room of reply x answer. Past this it is left unmarked.
constexpr size_t kMostSteps = 1'000'000;

// Sellers' algorithm: Levenshtein's, with the reply's start and end free.
class Alignment {
 public:
  Alignment(const std::u32string& reply, std::u32string answer)
      : reply_(reply),
        answer_(std::move(answer)),
        costs_((answer_.size() + 1) * (reply.size() + 1)) {
    for (size_t a = 1; a <= answer_.size(); ++a) {
      costs_[index(a, 0)] = static_cast<int>(a);
      for (size_t r = 1; r <= reply.size(); ++r) {
        costs_[index(a, r)] = std::min({diagonal(a, r), cost(a - 1, r) + 1, cost(a, r - 1) + 1});
      }
    }
    for (size_t r = 1; r <= reply.size(); ++r) {
      // On a tie the attempt grows, so that a wrong last character is not called a missing one.
      const int gain = edits() - cost(answer_.size(), r);
      if (gain > 0 || (gain == 0 && end_ == r - 1)) end_ = r;
    }
  }

  double share_wrong() const { return static_cast<double>(edits()) / answer_.size(); }

  std::vector<MarkedText> marks() const {
    std::vector<std::pair<char32_t, Mark>> backwards;
    size_t r = reply_.size();
    while (r > end_) backwards.emplace_back(reply_[--r], Mark::kNone);
    for (size_t a = answer_.size(); a > 0;) {
      if (r > 0 && cost(a, r) == diagonal(a, r)) {
        --a;
        --r;
        backwards.emplace_back(reply_[r], reply_[r] == answer_[a] ? Mark::kRight : Mark::kWrong);
      } else if (cost(a, r) == cost(a - 1, r) + 1) {
        backwards.emplace_back(answer_[--a], Mark::kMissing);
      } else {
        backwards.emplace_back(reply_[--r], Mark::kWrong);
      }
    }
    while (r > 0) backwards.emplace_back(reply_[--r], Mark::kNone);

    std::vector<MarkedText> pieces;
    for (auto next = backwards.rbegin(); next != backwards.rend(); ++next) {
      if (pieces.empty() || pieces.back().mark != next->second)
        pieces.push_back({"", next->second});
      append_utf8(pieces.back().text, next->first);
    }
    return pieces;
  }

 private:
  size_t index(size_t a, size_t r) const { return a * (reply_.size() + 1) + r; }
  int cost(size_t a, size_t r) const { return costs_[index(a, r)]; }
  int diagonal(size_t a, size_t r) const {
    return cost(a - 1, r - 1) + (answer_[a - 1] == reply_[r - 1] ? 0 : 1);
  }
  int edits() const { return cost(answer_.size(), end_); }

  const std::u32string& reply_;
  std::u32string answer_;
  std::vector<int> costs_;  // [characters of the answer][characters of the reply]
  size_t end_ = 0;
};

// A browser stays quick up to about this many rows. They are shared evenly among the cells.
constexpr size_t kMostRows = 5000;

// The table's first columns, each with a menu. The page's script relies on this order.
constexpr std::array kFacets = {"run", "task", "policy", "budget", "regime"};
using Facets = std::array<std::string, kFacets.size()>;

struct Failure {
  const SampleRecord* record;
  double score;
  std::optional<double> score_of_full;
};

struct FailedCell {
  Facets facets;
  std::vector<Failure> failures;
};

// A sample has failed if its main metric is bounded and short of its best.
std::vector<FailedCell> failed_cells(const StoredRun& run, const std::string& label) {
  std::map<CellKey, std::map<int, Failure>> scored;
  for (const SampleRecord& record : run.records) {
    const MetricDescription& metric = run.report.task(record.cell.task).metrics[0];
    const Score* score = record.find_score(metric.name);
    if (score != nullptr && metric.is_bounded() && metric.higher_is_better) {
      scored[record.cell][record.sample] = {&record, score->value};
    }
  }
  std::vector<FailedCell> cells;
  for (const Cell& cell : run.report.cells) {
    const CellKey& key = cell.key;
    FailedCell failed{{label, key.length ? fmt::format("{} {}", key.task, *key.length) : key.task,
                       key.policy, key.budget ? show_budget(*key.budget) : "", show_regime(key)}};
    const std::map<int, Failure>& full = scored[cell.reference_key()];
    for (auto [sample, failure] : scored[key]) {
      if (full.contains(sample)) failure.score_of_full = full.at(sample).score;
      if (failure.score < 1) failed.failures.push_back(failure);
    }
    if (!failed.failures.empty()) cells.push_back(std::move(failed));
  }
  return cells;
}

std::string reply_html(const SampleRecord& record) {
  if (!record.output) {
    std::vector<std::string> numbers = list_of(
        record.loglikelihoods, [](const double value) { return fmt::format("{:.2f}", value); });
    return "<i>log-likelihoods</i> " + join(numbers, ", ");
  }
  if (record.output->empty()) return "<i>empty</i>";
  constexpr std::array kTags = {"span", "b", "mark", "del"};  // In the order of Mark.
  std::string html;
  for (const auto& [text, mark] : mark_reply(*record.output, record.expected)) {
    html += fmt::format("<{0}>{1}</{0}>", kTags.at(static_cast<size_t>(mark)), escape_xml(text));
  }
  return html;
}

std::string needle_text(const SampleRecord& record) {
  if (!record.needle_survival) return "";
  return fmt::format("{} ({}%)", name_of(fate_of(*record.needle_survival)),
                     show_share(record.needle_survival->answer));
}

std::string failure_html(const Facets& facets, const Failure& failure) {
  const bool lost = failure.score_of_full && failure.score < *failure.score_of_full;
  std::string html = lost ? "<tr class=\"lost\">" : "<tr>";
  for (const std::string& facet : facets) html += "<td>" + escape_xml(facet) + "</td>";
  std::vector<std::string> answers;
  for (const std::string& answer : failure.record->expected) answers.push_back(escape_xml(answer));
  return html + fmt::format(
                    "<td>{}</td><td>{:.3g}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n",
                    failure.record->sample, failure.score,
                    failure.score_of_full ? fmt::format("{:.3g}", *failure.score_of_full) : "",
                    needle_text(*failure.record), join(answers, "<br>"),
                    reply_html(*failure.record));
}

std::string filter_html(const std::vector<FailedCell>& cells) {
  std::string html = "<form id=\"filter\">\n";
  for (size_t i = 0; i < kFacets.size(); ++i) {
    html +=
        fmt::format(R"(<label>{0} <select name="{0}"><option value="">all</option>)", kFacets[i]);
    std::set<std::string> seen = {""};
    for (const FailedCell& cell : cells) {
      if (!seen.insert(cell.facets[i]).second) continue;
      html += fmt::format("<option value=\"{0}\">{0}</option>", escape_xml(cell.facets[i]));
    }
    html += "</select></label>\n";
  }
  return html +
         "<label>text <input name=\"text\" type=\"search\"></label>\n"
         "<label><input name=\"lost\" type=\"checkbox\"> only where full did better</label>\n"
         "<output id=\"count\"></output>\n</form>\n";
}

// The largest number of rows a cell that keeps the page within kMostRows.
size_t rows_per_cell(const std::vector<FailedCell>& cells) {
  size_t limit = kMostRows;
  const auto rows = [&] {
    size_t total = 0;
    for (const FailedCell& cell : cells) total += std::min(cell.failures.size(), limit);
    return total;
  };
  while (limit > 1 && rows() > kMostRows) --limit;
  return limit;
}

}  // namespace

std::vector<MarkedText> mark_reply(std::string_view reply, std::span<const std::string> answers) {
  const std::u32string characters = code_points(reply);
  std::vector<MarkedText> best = {{std::string(reply), Mark::kWrong}};
  double least_wrong = 1;
  for (const std::string& answer : answers) {
    if (answer.size() * reply.size() > kMostSteps) return {{std::string(reply)}};
    if (answer.empty()) continue;
    const Alignment alignment(characters, code_points(answer));
    if (alignment.share_wrong() > 0.5 || alignment.share_wrong() >= least_wrong) continue;
    least_wrong = alignment.share_wrong();
    best = alignment.marks();
  }
  return best;
}

std::string failures_html(std::span<const StoredRun> runs) {
  const std::vector<std::string> labels = run_labels(runs);
  std::vector<FailedCell> cells;
  std::string html;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].records.empty() && !runs[i].report.cells.empty()) {
      html += fmt::format(
          "<p class=\"warning\">{} has no samples.jsonl, so its samples cannot be listed.</p>\n",
          escape_xml(runs[i].name));
    }
    for (FailedCell& cell : failed_cells(runs[i], labels[i])) cells.push_back(std::move(cell));
  }
  if (cells.empty()) return html.empty() ? "<p>There are none.</p>\n" : html;

  const size_t limit = rows_per_cell(cells);
  size_t left_out = 0;
  std::string rows;
  for (const auto& [facets, failures] : cells) {
    const size_t shown = std::min(failures.size(), limit);
    for (size_t i = 0; i < shown; ++i) rows += failure_html(facets, failures[i]);
    left_out += failures.size() - shown;
  }
  html +=
      "<p class=\"key\">In a reply: <b>agrees with the answer</b>, <mark>wrong</mark>, "
      "<del>left out</del>.</p>\n";
  if (left_out > 0) {
    html += fmt::format(
        "<p class=\"warning\">Each cell shows its first {} failures. samples.jsonl has {} "
        "more.</p>\n",
        limit, left_out);
  }
  html += fmt::format("<div class=\"{}\">\n{}", runs.size() == 1 ? "one-run" : "runs",
                      filter_html(cells));
  html += "<div class=\"scroll\"><table id=\"failures\"><thead><tr>";
  for (const char* facet : kFacets) html += fmt::format("<th>{}</th>", facet);
  return html +
         "<th>sample</th><th>score</th><th>full</th><th>needle "
         "(survival)</th><th>expected</th><th>reply</th></tr></thead>\n"
         "<tbody>\n" +
         rows + "</tbody></table></div></div>\n";
}

}  // namespace kvstress
