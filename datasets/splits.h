// A split of a public data set, downloaded on first use.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "datasets/data_file.h"
#include "datasets/download_settings.h"

namespace kvstress {

constexpr std::string_view kC4HubId = "allenai/c4";
constexpr std::string_view kC4FirstShard = "en/c4-validation.00000-of-00008.json.gz";

// The ways to a split. Leave out those that do not exist. Files on the Hub are tried first: the one
// named here, and in builds with Arrow the Parquet copy. Then come the dataset viewer and the
// publisher's file, which goes first for a split of more pages than the viewer gives at one go.
struct SplitSource {
  std::string hub_id;
  std::string config = "default";
  std::string split;
  size_t count = 0;  // The official number of records. A download with any other is refused.

  // The publisher's file.
  std::string hub_file;       // Its name on the Hub.
  std::string hub_file_repo;  // As id@commit, if that is in another repository than `hub_id`.
  std::string url;
  std::string url_sha256;     // Its digest, where that is known.
  std::string member;         // If it is a zip archive: the split's path in it, or the end of that.
  std::string labels_member;  // A list of labels, where the publisher keeps them apart.
  bool file_holds_records = true;  // False for running text, which the caller divides and counts.
};

struct DownloadedSplit {
  DataFile file;  // The publisher's file, or rows with the Hub's columns.
  std::optional<DataFile> labels;
  std::string origin;  // For reports: `id@commit config/split`, or the URL.
  std::string sha256;  // Of the content, and that of the labels.
};

// Uses the cache if any of the ways has filled it, and then makes no request. If all ways fail, the
// Error gives the cause for each.
DownloadedSplit download_split(const SplitSource& source, const DownloadSettings& settings =
                                                              DownloadSettings::from_environment());

}  // namespace kvstress
