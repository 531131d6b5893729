#include "datasets/hub.h"

#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <set>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "datasets/net/http.h"
#include "datasets/net/transfer.h"

namespace kvstress {

// One repository's folder in the cache, laid out as huggingface_hub lays it out.
// Every name passed in has been checked to be a safe relative path.
class HubCache {
 public:
  HubCache(RepoKind kind, std::string_view id, const DownloadSettings& settings);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(std::string_view commit) const;
  std::filesystem::path blob(std::string_view etag) const;
  std::filesystem::path lock(std::string_view etag) const;

  // Puts a blob into a snapshot: a relative link, or a copy where links are impossible.
  void link(std::string_view etag, std::string_view commit, std::string_view name) const;

  // The commit that a branch or tag stood for when the Hub was last asked.
  std::optional<std::string> read_ref(std::string_view revision) const;
  void write_ref(std::string_view revision, std::string_view commit) const;

  // A mirror's bare 404 may only mean that the mirror lacks the file. So that is noted in our own
  // cache, where it cannot mislead other tools, and is believed only when nobody can be asked.
  enum class Absence { kConfirmed, kLikely };
  bool is_absent(Absence absence, std::string_view commit, std::string_view name) const;
  void mark_absent(Absence absence, std::string_view commit, std::string_view name) const;

 private:
  std::filesystem::path absence_marker(Absence absence, std::string_view commit,
                                       std::string_view name) const;

  std::filesystem::path folder_;
  std::filesystem::path own_cache_;
};

namespace fs = std::filesystem;

// Refs and markers only save later requests, and a read-only cache must still serve its files.
static void write_if_possible(const fs::path& path, std::string_view content) {
  try {
    make_folders_for(path);
    write_file_atomically(path, content);
  } catch (const Error&) {
    return;
  }
}

HubCache::HubCache(RepoKind kind, std::string_view id, const DownloadSettings& settings)
    : folder_(settings.hub_cache / ((kind == RepoKind::kModel ? "models--" : "datasets--") +
                                    join(split(id, '/'), "--"))),
      own_cache_(settings.own_cache) {}

fs::path HubCache::snapshot(std::string_view commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path HubCache::blob(std::string_view etag) const { return folder_ / "blobs" / etag; }

fs::path HubCache::lock(std::string_view etag) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / fmt::format("{}.lock", etag);
}

void HubCache::link(std::string_view etag, std::string_view commit, std::string_view name) const {
  const fs::path path = snapshot(commit) / name;
  make_folders_for(path);
  // Renamed into place, which replaces a dangling link and never shows half a copy.
  const fs::path draft = fmt::format("{}.{}.tmp", path.string(), getpid());
  std::error_code error;
  fs::remove(draft, error);
  fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), draft, error);
  if (error) fs::copy_file(blob(etag), draft, error);
  if (!error) fs::rename(draft, path, error);
  if (!error) return;
  const std::string cause = error.message();
  fs::remove(draft, error);
  throw Error("cannot write {}: {}", path.string(), cause);
}

std::optional<std::string> HubCache::read_ref(std::string_view revision) const {
  const fs::path path = folder_ / "refs" / revision;
  if (!is_file(path)) return std::nullopt;
  std::string commit(trim(read_file(path)));
  if (!is_hex(commit, 40)) return std::nullopt;
  return commit;
}

void HubCache::write_ref(std::string_view revision, std::string_view commit) const {
  // No newline: Python does not strip one.
  if (read_ref(revision) != commit) write_if_possible(folder_ / "refs" / revision, commit);
}

bool HubCache::is_absent(Absence absence, std::string_view commit, std::string_view name) const {
  return is_file(absence_marker(absence, commit, name));
}

void HubCache::mark_absent(Absence absence, std::string_view commit, std::string_view name) const {
  if (is_absent(absence, commit, name)) return;
  write_if_possible(absence_marker(absence, commit, name), "");
}

fs::path HubCache::absence_marker(Absence absence, std::string_view commit,
                                  std::string_view name) const {
  if (absence == Absence::kConfirmed) return folder_ / ".no_exist" / commit / name;
  return own_cache_ / "absent" / folder_.filename() / commit / name;
}

namespace {

using Absence = HubCache::Absence;

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= 128 && name.front() != '.' &&
         std::ranges::all_of(name, is_name_character);
}

std::string_view id_of(std::string_view spec) { return spec.substr(0, spec.find('@')); }

std::string_view revision_of(std::string_view spec) {
  const size_t at = spec.find('@');
  return at == std::string_view::npos ? "main" : spec.substr(at + 1);
}

std::string etag_of(const HttpReply& reply) {
  std::string etag = reply.header("x-linked-etag");
  if (etag.empty()) etag = reply.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<int64_t> size_of(const HttpReply& reply) {
  if (const auto linked = parse_integer(reply.header("x-linked-size"))) return linked;
  return reply.ok() ? parse_integer(reply.header("content-length")) : std::nullopt;
}

// A redirect that leaves the Hub is an answer too: it holds the metadata.
bool is_answer(const HttpReply& reply) {
  return reply.ok() || (reply.fault == HttpReply::Fault::kNone && !reply.redirect.empty());
}

// Mirrors send no error code.
bool is_missing_file(const HttpReply& reply) {
  const std::string code = reply.header("x-error-code");
  return reply.status == 404 && (code.empty() || code == "EntryNotFound");
}

// These values become paths, so an answer with odd ones counts as a failure.
HttpReply checked(HttpReply reply) {
  const auto lacks = [&](std::string_view what) {
    reply.fault = HttpReply::Fault::kFinal;
    reply.cause =
        fmt::format("its reply has no valid {}, as if a proxy or a login page sent it", what);
  };
  if (!is_answer(reply)) return reply;
  if (!is_hex(reply.header("x-repo-commit"), 40)) {
    lacks("commit");
  } else if (!is_plain_name(etag_of(reply))) {
    lacks("ETag");
  } else if (size_of(reply).value_or(-1) < 0) {
    lacks("size");
  }
  return reply;
}

}  // namespace

bool is_hub_id(std::string_view spec) {
  const std::string_view id = id_of(spec);
  const std::vector<std::string> parts = split(id, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, is_plain_name) &&
         id.find("--") == id.npos && id.find("..") == id.npos &&
         is_safe_relative_path(revision_of(spec));
}

class HubRepo::Client {
 public:
  Client(RepoKind kind, std::string_view spec, DownloadSettings settings)
      : kind_(kind),
        id_(id_of(spec)),
        revision_(revision_of(spec)),
        settings_(std::move(settings)),
        cache_(kind, id_, settings_),
        http_(settings_, /*with_token=*/true),
        cache_only_(settings_.offline) {
    if (is_hex(ascii_lower(revision_), 40)) commit_ = revision_ = ascii_lower(revision_);
  }

  const std::string& id() const { return id_; }
  const std::string& commit() const {
    assert(!commit_.empty());
    return commit_;
  }
  fs::path folder() const { return cache_.snapshot(commit()); }
  const std::vector<std::string>& presumed_absent() const { return presumed_absent_; }

  std::optional<fs::path> get(std::string_view name, bool required) {
    if (!is_safe_relative_path(name)) {
      throw Error("{}: \"{}\" is not a file name inside the repository", id_, server_text(name));
    }
    if (!required && absent_.contains(name)) return std::nullopt;
    if (commit_.empty() && settings_.offline) commit_ = cache_.read_ref(revision_).value_or("");
    if (!is_settled(name) && !cache_only_) ask_hub(name);

    if (!commit_.empty() && is_file(folder() / name)) return folder() / name;
    const bool known_absent = !cache_only_ || is_marked_absent(name);
    if (!known_absent && (required || commit_.empty())) refuse_uncached(name);
    if (required) {
      throw Error("{} has no file {} at revision {}{}", id_, name, revision_,
                  commit_.empty() ? "; check the spelling of the id" : "");
    }
    if (!known_absent) {
      presumed_absent_.emplace_back(name);
      settings_.notice(
          fmt::format("{}: {} is not in the cache; taking it to be absent", id_, name));
    }
    absent_.emplace(name);
    return std::nullopt;
  }

 private:
  // Whether the cache has the last word on a file. What a commit holds never changes.
  bool is_settled(std::string_view name) const {
    return !commit_.empty() &&
           (is_file(folder() / name) || cache_.is_absent(Absence::kConfirmed, commit_, name));
  }

  bool is_marked_absent(std::string_view name) const {
    return !commit_.empty() && (cache_.is_absent(Absence::kConfirmed, commit_, name) ||
                                cache_.is_absent(Absence::kLikely, commit_, name));
  }

  std::string page() const {
    return fmt::format("{}/{}{}", settings_.hub_endpoint,
                       kind_ == RepoKind::kDataset ? "datasets/" : "", id_);
  }

  std::string url_of(std::string_view name) const {
    return fmt::format("{}/resolve/{}/{}", page(),
                       percent_encode(commit_.empty() ? revision_ : commit_),
                       percent_encode(name, /*keep_slashes=*/true));
  }

  // Afterwards the file is in the cache, or the Hub has denied that it exists, or `cache_only_` is
  // set.
  void ask_hub(std::string_view name) {
    const std::string what = fmt::format("{}/{}", id_, name);
    const auto ask = [&] {
      return checked(http_.send({.url = url_of(name), .metadata_only = true}));
    };
    Retries retries(http_, what);
    HttpReply reply = ask();
    while (!is_answer(reply) && !is_missing_file(reply)) {
      if (fall_back_to_cache(reply, name)) return;
      if (!retries.wait_after(reply)) throw Error("{}", explain(reply, name));
      reply = ask();
    }

    hub_has_answered_ = true;
    const std::string commit = reply.header("x-repo-commit");
    if (commit_.empty() && is_hex(commit, 40)) commit_ = commit;
    if (is_answer(reply)) {
      if (commit != commit_) {
        throw Error("{}: the server offers commit {} where {} was asked for", what, commit,
                    commit_);
      }
      download(name, what, etag_of(reply), size_of(reply).value_or(0));
    } else if (!commit_.empty()) {
      cache_.mark_absent(commit == commit_ ? Absence::kConfirmed : Absence::kLikely, commit_, name);
    }
    // Only now, so that a first file that fails leaves the older snapshot in use.
    if (!commit_.empty() && commit_ != revision_) cache_.write_ref(revision_, commit_);
  }

  // Whether the cache takes over after this failure. It never does once the Hub has answered: a
  // file might then be taken for absent only because the network failed.
  bool fall_back_to_cache(const HttpReply& reply, std::string_view name) {
    const bool is_busy = reply.fault == HttpReply::Fault::kNone && is_temporary(reply);
    if (reply.status == 404 || hub_has_answered_) return false;
    const std::string commit = commit_.empty() ? cache_.read_ref(revision_).value_or("") : commit_;
    std::error_code unknown;
    if (commit.empty() || !fs::is_directory(cache_.snapshot(commit), unknown)) return false;
    // A busy Hub is still asked, with patience, for what the cache lacks.
    if (is_busy && !is_file(cache_.snapshot(commit) / name)) return false;
    commit_ = commit;
    cache_only_ = !is_busy;
    failure_ = reply;
    settings_.notice(fmt::format("{}: cannot use the Hub ({}); using the cached commit {}", id_,
                                 reply.describe(), commit_.substr(0, 12)));
    return true;
  }

  void download(std::string_view name, const std::string& what, const std::string& etag,
                uint64_t size) {
    const auto is_whole = [&](const fs::path& path) {
      std::error_code missing;
      return fs::file_size(path, missing) == size && !missing;
    };
    if (is_whole(folder() / name)) return;
    const FileLock lock(cache_.lock(etag), what, settings_);
    if (!is_whole(cache_.blob(etag))) {
      const bool is_digest = is_hex(etag, 40) || is_hex(etag, 64);
      if (!is_digest)
        settings_.notice(what + ": the server gives no digest; checking the size only");
      const auto failure = download_file(http_, {.url = url_of(name),
                                                 .name = what,
                                                 .target = cache_.blob(etag),
                                                 .size = size,
                                                 .digest = is_digest ? etag : ""});
      if (failure) throw Error("{}", explain(*failure, name));
    }
    cache_.link(etag, commit_, name);
  }

  [[noreturn]] void refuse_uncached(std::string_view name) const {
    if (!settings_.offline) throw Error("{}", explain(failure_, name));
    throw Error(
        "{} of {}@{} is not in the cache ({}), and {}, or run `kvstress fetch` on a machine with a "
        "network and copy its cache",
        name, id_, revision_, cache_.folder().string(), settings_.offline_cause);
  }

  // What went wrong, and what to do.
  std::string explain(const HttpReply& reply, std::string_view name) const {
    const std::string code = reply.header("x-error-code");
    const std::string said = reply.describe();
    const std::string_view give_token = settings_.token.empty()
                                            ? "set HF_TOKEN to an access token of your account"
                                            : "check that the token in HF_TOKEN may read it";
    if (reply.fault != HttpReply::Fault::kNone) {
      return fmt::format(
          "cannot download {} of {} from {}: {}; check the network, https_proxy and HF_ENDPOINT, "
          "or use local files: `kvstress fetch` on another machine fills a cache that you can copy",
          name, id_, printable_url(settings_.hub_endpoint), said);
    }
    if (code == "GatedRepo") {
      return fmt::format("{} is gated: accept its terms at {}, and {}", id_, printable_url(page()),
                         give_token);
    }
    if (code == "RevisionNotFound") {
      return fmt::format("{} has no branch, tag or commit \"{}\"", id_, revision_);
    }
    if (reply.status == 401 && !settings_.token.empty() &&
        reply.header("x-error-message").starts_with("Invalid credentials")) {
      return fmt::format("{}: the Hub rejects your token ({}); renew or unset HF_TOKEN", id_, said);
    }
    if (code == "RepoNotFound" || reply.status == 401) {
      return fmt::format("the Hub has no public {} {}; check the spelling or, if it is private, {}",
                         kind_ == RepoKind::kModel ? "model" : "data set", id_, give_token);
    }
    if (reply.status == 403) {
      return fmt::format("{} refuses access to {} ({}); {}, or check what your mirror allows",
                         printable_url(settings_.hub_endpoint), id_, said, give_token);
    }
    const bool token_helps = reply.status == 429 && settings_.token.empty();
    return fmt::format("cannot download {} of {}: {}; try again later{}", name, id_, said,
                       token_helps ? ", or set HF_TOKEN, which raises the rate limit" : "");
  }

  RepoKind kind_;
  std::string id_;
  std::string revision_;
  DownloadSettings settings_;
  HubCache cache_;
  HttpClient http_;
  std::string commit_;                         // Empty until the Hub or the cache has named it.
  std::set<std::string, std::less<>> absent_;  // Each is asked for, and reported, once.
  std::vector<std::string> presumed_absent_;
  bool cache_only_;
  bool hub_has_answered_ = false;
  HttpReply failure_;  // Why the cache took over.
};

HubRepo::HubRepo(RepoKind kind, std::string_view spec, DownloadSettings settings) {
  if (!is_hub_id(spec)) {
    throw Error("\"{}\" is not a Hugging Face id, which is owner/name or owner/name@revision",
                server_text(spec));
  }
  client_ = std::make_unique<Client>(kind, spec, std::move(settings));
}

HubRepo::HubRepo(HubRepo&&) noexcept = default;
HubRepo& HubRepo::operator=(HubRepo&&) noexcept = default;
HubRepo::~HubRepo() = default;

fs::path HubRepo::file(std::string_view name) { return *client_->get(name, /*required=*/true); }

std::optional<fs::path> HubRepo::optional_file(std::string_view name) {
  return client_->get(name, /*required=*/false);
}

const std::vector<std::string>& HubRepo::presumed_absent() const {
  return client_->presumed_absent();
}

const std::string& HubRepo::id() const { return client_->id(); }
const std::string& HubRepo::commit() const { return client_->commit(); }
fs::path HubRepo::folder() const { return client_->folder(); }

}  // namespace kvstress
