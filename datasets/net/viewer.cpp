#include "datasets/net/viewer.h"

#include <algorithm>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/net/http.h"
#include "datasets/net/transfer.h"
#include "datasets/records.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxRestarts = 3;
// The viewer publishes no limit. This is the Hub's for its API without a token: 500 in five
// minutes.
constexpr double kFirstPauseSeconds = 0.6;
constexpr double kLongestPauseSeconds = 5;

size_t count_lines(std::string_view text) { return std::count(text.begin(), text.end(), '\n'); }

// The pages so far, all of one revision. Each is a file, written atomically and named by its
// offset.
class SavedPages {
 public:
  explicit SavedPages(fs::path folder) : folder_(std::move(folder)) {
    if (!is_file(folder_ / "revision")) return;
    revision_ = read_file(folder_ / "revision");
    while (is_file(next_page())) {
      const std::string page = read_file(next_page());
      if (!page.ends_with('\n')) break;
      keep(page);
    }
  }

  size_t rows() const { return rows_; }
  const std::string& lines() const { return lines_; }
  const std::string& revision() const { return revision_; }

  void add(const SplitRows& page) {
    if (rows_ == 0) {
      discard();
      make_folders_for(next_page());
      revision_ = page.revision;
      write_file_atomically(folder_ / "revision", revision_);
    }
    write_file_atomically(next_page(), page.lines);
    keep(page.lines);
  }

  void discard() {
    std::error_code error;
    fs::remove_all(folder_, error);
    if (error) throw Error("cannot remove {}: {}", folder_.string(), error.message());
    lines_.clear();
    rows_ = 0;
  }

 private:
  fs::path next_page() const { return folder_ / fmt::format("{}.jsonl", rows_); }

  void keep(std::string_view page) {
    lines_ += page;
    rows_ += count_lines(page);
  }

  fs::path folder_;
  std::string revision_;
  std::string lines_;
  size_t rows_ = 0;
};

std::string rows_of(const Record& reply, size_t offset, size_t count) {
  const int64_t total = reply.integer("num_rows_total");
  if (total != static_cast<int64_t>(count)) {
    const bool partial = reply.has("partial") && reply.flag("partial");
    throw Error("it has {} rows{}, but the official split has {}", total,
                partial ? " of a partial copy" : "", count);
  }
  const std::vector<Record> rows = reply.items("rows");
  if (rows.empty() || rows.size() > count - offset) {
    throw Error("it sent {} rows at offset {} of {}", rows.size(), offset, count);
  }
  std::string lines;
  for (const Record& row : rows) {
    if (row.integer("row_idx") != static_cast<int64_t>(offset)) {
      throw Error("it sent row {} in place of row {}", row.integer("row_idx"), offset);
    }
    if (const std::vector<std::string> cut = row.texts("truncated_cells"); !cut.empty()) {
      throw Error("it truncated \"{}\" in row {}", server_text(join(cut, ", ")), offset);
    }
    if (!row.at("row").json().is_object()) throw Error("row {} has no columns", offset);
    lines += dump_json(row.at("row").json()) + '\n';
    ++offset;
  }
  return lines;
}

// Pauses between requests, and for twice as long after each time that the limit is met.
class PacedViewer {
 public:
  PacedViewer(const DownloadSettings& settings, std::string_view what)
      : http_(settings, /*with_token=*/true), what_(what) {}

  SplitRows page(const SplitSource& source, size_t offset) {
    const HttpReply reply =
        get(fmt::format("{}/rows?dataset={}&config={}&split={}&offset={}&length={}",
                        http_.settings().viewer_endpoint, percent_encode(source.hub_id),
                        percent_encode(source.config), percent_encode(source.split), offset,
                        std::min(kPageRows, source.count - offset)));
    if (!reply.ok()) {
      throw Error("{}{}{}", reply.describe(), advice_on(reply),
                  offset > 0 ? fmt::format("; {} of {} rows are kept for the next try", offset,
                                           source.count)
                             : "");
    }
    const Record body(parse_json(reply.body, "its reply"), {.file = "its reply", .line = 1});
    return {rows_of(body, offset, source.count), server_text(reply.header("x-revision"))};
  }

 private:
  HttpReply get(const std::string& url) {
    if (http_.has_connected()) http_.settings().wait(pause_seconds_);
    Retries retries(http_, what_);
    HttpReply reply = http_.send({.url = url});
    if (reply.status == 429) pause_seconds_ = std::min(2 * pause_seconds_, kLongestPauseSeconds);
    while (retries.wait_out(reply)) reply = http_.send({.url = url});
    return reply;
  }

  std::string_view advice_on(const HttpReply& reply) const {
    const DownloadSettings& settings = http_.settings();
    if (!takes_hub_token(settings.viewer_endpoint, settings)) return "";
    if (settings.token.empty()) return reply.status == 429 ? "; setting HF_TOKEN may help" : "";
    return reply.status == 401 ? "; renew or unset HF_TOKEN" : "";
  }

  HttpClient http_;
  std::string_view what_;
  double pause_seconds_ = kFirstPauseSeconds;
};

}  // namespace

SplitRows download_viewer_rows(const SplitSource& source, const fs::path& scratch,
                               const DownloadSettings& settings) {
  const std::string what = fmt::format("{} {} {}", source.hub_id, source.config, source.split);
  PacedViewer viewer(settings, what);
  ProgressReport progress(settings, {.name = what, .unit = DownloadProgress::Unit::kRows});
  SavedPages pages(scratch);
  if (pages.rows() > source.count) pages.discard();
  for (int restarts = 0; pages.rows() < source.count;) {
    progress.update(pages.rows(), source.count);
    const SplitRows page = viewer.page(source, pages.rows());
    if (pages.rows() == 0 || page.revision == pages.revision()) {
      pages.add(page);
      continue;
    }
    // /rows cannot be asked for a revision, and pages of two must not be mixed.
    pages.discard();
    if (++restarts > kMaxRestarts) throw Error("the data set keeps changing; try again later");
    settings.notice(what + ": the data set has changed; starting again");
  }
  progress.update(pages.rows(), source.count);
  return {pages.lines(), pages.revision()};
}

}  // namespace kvstress
