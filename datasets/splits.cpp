#include "datasets/splits.h"

#include <vector>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/hub.h"
#include "datasets/net/http.h"
#include "datasets/net/transfer.h"
#include "datasets/net/viewer.h"
#include "datasets/records.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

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
        "{} is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids downloads; "
        "unset it, give the files with --data-dir, or run `kvstress fetch` on a machine with a "
        "network and copy its cache",
        what);
  }
  if (auto split = try_ways(settings)) return *split;
  throw Error("cannot download {}:{}\nCheck the network, or give the files with --data-dir", what,
              causes);
}

}  // namespace kvstress
