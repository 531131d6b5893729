#include "datasets/splits.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/hub.h"
#include "datasets/net/http.h"
#include "datasets/net/transfer.h"
#include "datasets/records.h"

namespace kvstress {
namespace {

// Whole splits through the dataset viewer's /rows, which needs no Parquet reader.

constexpr size_t kPageRows = 100;  // The viewer refuses more.

struct SplitRows {
  std::string lines;  // JSON Lines, one row each.
  std::string revision;
};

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

// Pages through the split. The pages are kept in `scratch`, so that a download that fails goes on
// from them the next time. The caller holds that folder's lock, and removes it afterwards.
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

// About as many as the viewer is reported to give before it answers 429.
constexpr size_t kPagesAtOneGo = 30;

void require_count(const DataFile& file, size_t official,
                   RecordFormat format = RecordFormat::kAuto) {
  size_t count = 0;
  for_each_record(file, [&](const Record&) { return ++count > 0; }, {.format = format});
  if (count == official) return;
  throw Error("{} has {} records, but the official split has {}", file.name(), count, official);
}

std::string hub_origin(const SplitSource& source, std::string_view revision) {
  return fmt::format("{}{}{} {}/{}", source.hub_id, revision.empty() ? "" : "@", revision,
                     source.config, source.split);
}

DownloadedSplit split_in(const fs::path& path, const SplitSource& source, std::string origin) {
  DownloadedSplit split{.file = {path, source.member}, .origin = std::move(origin)};
  if (source.file_holds_records) require_count(split.file, source.count);
  split.sha256 = content_sha256(split.file);
  if (!source.labels_member.empty()) {
    split.labels = DataFile{path, source.labels_member};
    require_count(*split.labels, source.count, RecordFormat::kList);
    split.sha256 = sha256(split.sha256 + content_sha256(*split.labels));
  }
  return split;
}

DownloadedSplit from_hub_file(const SplitSource& source, const DownloadSettings& settings) {
  const bool is_own = source.hub_file_repo.empty();
  HubRepo repo(RepoKind::kDataset, is_own ? source.hub_id : source.hub_file_repo, settings);
  const fs::path path = repo.file(source.hub_file);
  return split_in(path, source,
                  is_own ? hub_origin(source, repo.commit())
                         : fmt::format("{} {}", source.hub_file_repo, source.hub_file));
}

// Rows that had to be assembled are kept as JSON Lines, which every build can read. Beside them
// stand their digest and revision, so that a file that was damaged or edited is not trusted.
using RowSource = std::function<SplitRows(const fs::path& scratch)>;

DownloadedSplit from_rows(const SplitSource& source, const DownloadSettings& settings,
                          const RowSource& download) {
  const fs::path stem = settings.own_cache / "splits" / join(split(source.hub_id, '/'), "--") /
                        source.config / source.split;
  const DataFile file{stem.string() + ".jsonl"};
  const fs::path facts_path = stem.string() + ".source";
  const auto cached = [&]() -> std::optional<DownloadedSplit> {
    if (!is_file(file.path) || !is_file(facts_path)) return std::nullopt;
    const std::vector<std::string> facts = split(read_file(facts_path), '\n');
    if (facts.size() < 3 || facts[0] != content_sha256(file) ||
        facts[1] != std::to_string(source.count)) {
      return std::nullopt;
    }
    return DownloadedSplit{
        .file = file, .origin = hub_origin(source, facts[2]), .sha256 = facts[0]};
  };
  if (auto found = cached()) return *found;
  if (settings.offline) throw Error("not in the cache");

  const FileLock lock(stem.string() + ".lock", source.hub_id, settings);
  if (auto found = cached()) return *found;
  const fs::path scratch = stem.string() + ".pages";
  const SplitRows rows = download(scratch);
  write_file_atomically(file.path, rows.lines);
  require_count(file, source.count);
  const std::string digest = sha256(rows.lines);
  write_file_atomically(facts_path,
                        fmt::format("{}\n{}\n{}\n", digest, source.count, rows.revision));
  std::error_code harmless;
  fs::remove_all(scratch, harmless);
  return {.file = file, .origin = hub_origin(source, rows.revision), .sha256 = digest};
}

DownloadedSplit from_viewer(const SplitSource& source, const DownloadSettings& settings) {
  return from_rows(source, settings, [&](const fs::path& scratch) {
    return download_viewer_rows(source, scratch, settings);
  });
}

DownloadedSplit from_parquet(const SplitSource& source, const DownloadSettings& settings) {
  return from_rows(source, settings, [&](const fs::path& /*scratch*/) {
    HubRepo repo(RepoKind::kDataset, source.hub_id + "@refs/convert/parquet", settings);
    SplitRows rows;
    for (size_t shard = 0, count = 0; count < source.count; ++shard) {
      const std::string name =
          fmt::format("{}/{}/{:04}.parquet", source.config, source.split, shard);
      const std::optional<fs::path> path = shard == 0 ? repo.file(name) : repo.optional_file(name);
      if (!path) break;
      for_each_record({*path}, [&](const Record& row) {
        rows.lines += dump_json(row.json()) + '\n';
        return ++count > 0;
      });
    }
    rows.revision = repo.commit();
    return rows;
  });
}

DownloadedSplit from_publisher(const SplitSource& source, const DownloadSettings& settings) {
  const fs::path path = download_url(source.url, source.url_sha256, settings);
  try {
    return split_in(path, source, source.url);
  } catch (const Error&) {
    // It may be a login page, which must not stand in for the data for good.
    std::error_code harmless;
    if (!settings.offline) fs::remove(path, harmless);
    throw;
  }
}

struct Way {
  std::string name;
  DownloadedSplit (*take)(const SplitSource&, const DownloadSettings&);
};

std::vector<Way> ways_to(const SplitSource& source) {
  std::vector<Way> ways;
  if (!source.hub_id.empty()) {
    if (!is_hub_id(source.hub_id) || source.hub_id.find('@') != std::string::npos ||
        !is_safe_relative_path(source.config + "/" + source.split)) {
      throw Error("\"{}\" does not name a split of a data set on the Hub",
                  server_text(hub_origin(source, "")));
    }
    if (!source.hub_file.empty()) ways.push_back({"the Hub's file", from_hub_file});
    if (has_arrow_support()) ways.push_back({"the Hub's Parquet copy", from_parquet});
    ways.push_back({"the dataset viewer", from_viewer});
  }
  if (!source.url.empty()) {
    const bool goes_first = !ways.empty() && source.count > kPagesAtOneGo * kPageRows;
    ways.insert(ways.end() - (goes_first ? 1 : 0), {"the publisher's file", from_publisher});
  }
  return ways;
}

}  // namespace

DownloadedSplit download_split(const SplitSource& source, const DownloadSettings& settings) {
  const std::vector<Way> ways = ways_to(source);
  const std::string what =
      source.hub_id.empty() ? printable_url(source.url) : hub_origin(source, "");
  std::string causes;
  const auto try_ways = [&](const DownloadSettings& with) -> std::optional<DownloadedSplit> {
    causes.clear();
    for (const Way& way : ways) {
      try {
        return way.take(source, with);
      } catch (const Error& error) {
        causes += fmt::format("\n  {}: {}", way.name, error.what());
        if (with.offline || &way == &ways.back()) continue;
        with.notice(
            fmt::format("{}: {} failed ({}); trying another way", what, way.name, error.what()));
      }
    }
    return std::nullopt;
  };

  DownloadSettings cache_only = settings;
  cache_only.offline = true;
  if (auto split = try_ways(cache_only)) return *split;
  if (settings.offline) {
    throw Error(
        "{} is not in the cache, and {}, give the files with --data-dir, or run `kvstress fetch` "
        "on a machine with a network and copy its cache",
        what, settings.offline_cause);
  }
  if (auto split = try_ways(settings)) return *split;
  throw Error("cannot download {}:{}\nCheck the network, or give the files with --data-dir", what,
              causes);
}

}  // namespace kvstress
