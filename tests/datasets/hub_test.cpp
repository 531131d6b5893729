#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <deque>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/rng.h"
#include "datasets/hub.h"
#include "datasets/net/transfer.h"
#include "tests/datasets/local_server.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;
using Waits = std::vector<double>;
using Fault = std::function<void(Response&)>;

const std::string kCommit(40, 'a');
const std::string kLaterCommit(40, 'b');
constexpr const char* kConfig = "hello\n";
constexpr const char* kConfigEtag = "ce013625030ba8dba906f756967f9e9ca394464a";  // git hash-object

Fault status(int code, const std::map<std::string, std::string>& headers = {}) {
  return [=](Response& response) { response = {.status = code, .headers = headers}; };
}
Fault header(const std::string& name, const std::string& value) {
  return [=](Response& response) { response.headers[name] = value; };
}
Fault drop_after(size_t bytes) {
  return [=](Response& response) { response.cut_after = bytes; };
}
void flip_last_byte(Response& response) { response.body.back() ^= 1; }

// The repository acme/tiny as the Hub serves it: small files after a relative redirect, weights
// after a redirect to another server. Each queued fault spoils one reply.
class FakeHub {
 public:
  const std::string weights = random_bytes(300'000, 1);
  std::string main = kCommit;
  std::deque<Fault> head_faults;
  std::deque<Fault> storage_faults;
  LocalServer storage{[this](const Request& request) {
    return spoil(serve_bytes(request, weights), storage_faults);
  }};
  LocalServer hub{[this](const Request& request) {
    return request.method == "HEAD" ? spoil(answer(request), head_faults) : answer(request);
  }};
  Downloads downloads{hub.url()};
  fs::path folder = downloads.settings.hub_cache / "models--acme--tiny";
  fs::path blob = folder / "blobs" / sha256(weights);

  HubRepo repo(std::string_view spec = "acme/tiny") const {
    return {RepoKind::kModel, spec, downloads.settings};
  }
  bool weights_arrive() const { return read_file(repo().file("w/model.bin")) == weights; }
  std::string error(std::string_view name = "w/model.bin") const {
    return error_of([&] { repo().file(name); });
  }

 private:
  static Response spoil(Response response, std::deque<Fault>& faults) {
    if (faults.empty()) return response;
    faults.front()(response);
    faults.pop_front();
    return response;
  }

  Response answer(const Request& request) {
    const std::string& path = request.path;
    if (path.starts_with("/api/resolve-cache/")) {
      return {.headers = {{"ETag", fmt::format("W/\"{}\"", kConfigEtag)},
                          {"X-Repo-Commit", path.substr(19, 40)}},
              .body = kConfig};
    }
    const size_t start = path.find("/acme/tiny/resolve/");
    if (start == std::string::npos) return {401, {{"X-Error-Code", "RepoNotFound"}}};
    const std::string rest = path.substr(start + 19);
    const std::string revision = rest.substr(0, rest.find('/'));
    if (revision == "nope") return {404, {{"X-Error-Code", "RevisionNotFound"}}};
    const std::string commit = revision.size() == 40 ? revision : main;
    if (path.ends_with("/config.json")) {
      return {307, {{"Location", "/api/resolve-cache/" + commit}}, "moved"};
    }
    if (!path.ends_with("/w/model.bin")) {
      return {404, {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit}}};
    }
    return {302,
            {{"Location", fmt::format("{}/blob?signature={}", storage.url(), ++signatures_)},
             {"X-Repo-Commit", commit},
             {"X-Linked-Etag", '"' + sha256(weights) + '"'},
             {"X-Linked-Size", std::to_string(weights.size())}},
            "moved"};
  }

  int signatures_ = 0;
};

TEST_CASE_FIXTURE(FakeHub, "the cache has huggingface_hub's layout") {
  HubRepo tiny = repo();
  const fs::path snapshot = folder / "snapshots" / kCommit;
  CHECK(tiny.file("config.json") == snapshot / "config.json");
  CHECK(read_file(tiny.file("w/model.bin")) == weights);
  CHECK(!tiny.optional_file("chat_template.jinja"));
  CHECK(tiny.commit() == kCommit);
  CHECK(tiny.folder() == snapshot);

  CHECK(read_file(snapshot / "config.json") == kConfig);
  CHECK(fs::read_symlink(snapshot / "config.json") == fs::path("../../blobs") / kConfigEtag);
  CHECK(fs::read_symlink(snapshot / "w/model.bin") == fs::path("../../../blobs") / sha256(weights));
  CHECK(read_file(folder / "refs/main") == kCommit);
  CHECK(fs::exists(folder / ".no_exist" / kCommit / "chat_template.jinja"));
  CHECK(!fs::exists(blob.string() + ".incomplete"));
  CHECK(storage.count("HEAD") == 0);
  CHECK(downloads.notices.empty());
}

TEST_CASE_FIXTURE(FakeHub, "a filled cache costs one request, and none with a commit") {
  const auto use = [&](const std::string& spec) {
    const size_t before = hub.requests().size();
    HubRepo tiny = repo(spec);
    tiny.file("w/model.bin");
    tiny.file("config.json");
    CHECK(!tiny.optional_file("absent.json"));
    return hub.requests().size() - before;
  };
  use("acme/tiny");
  CHECK(use("acme/tiny") == 1);
  CHECK(use("acme/tiny@" + kCommit) == 0);
  CHECK(storage.count("GET") == 1);
}

TEST_CASE_FIXTURE(FakeHub, "a push between two files does not mix versions") {
  HubRepo tiny = repo();
  tiny.file("config.json");
  main = kLaterCommit;
  CHECK(tiny.file("w/model.bin") == folder / "snapshots" / kCommit / "w/model.bin");

  // The next run sees the push, and shares the blob that did not change.
  CHECK(repo().file("w/model.bin") == folder / "snapshots" / kLaterCommit / "w/model.bin");
  CHECK(read_file(folder / "refs/main") == kLaterCommit);
  CHECK(storage.count("GET") == 1);
}

TEST_CASE_FIXTURE(FakeHub, "a data set's revision is encoded whole") {
  HubRepo(RepoKind::kDataset, "acme/tiny@refs/convert/parquet", downloads.settings)
      .file("w/model.bin");
  CHECK(hub.requests()[0].path ==
        "/datasets/acme/tiny/resolve/refs%2Fconvert%2Fparquet/w/model.bin");
  CHECK(read_file(downloads.settings.hub_cache /
                  "datasets--acme--tiny/refs/refs/convert/parquet") == kCommit);
}

TEST_CASE_FIXTURE(FakeHub, "the token goes to the Hub and not to the port that it redirects to") {
  downloads.settings.token = "hf_secret";
  storage_faults = {drop_after(10)};
  CHECK(weights_arrive());
  for (const Request& request : hub.requests()) {
    CHECK(request.header("authorization") == "Bearer hf_secret");
  }
  REQUIRE(storage.count("GET") == 2);
  for (const Request& request : storage.requests()) CHECK(request.header("authorization").empty());
  CHECK(downloads.notices.find("signature") == std::string::npos);

  download_url(hub.url() + "/acme/tiny/resolve/main/config.json", "", downloads.settings);
  CHECK(hub.requests().back().header("authorization").empty());
}

TEST_CASE_FIXTURE(FakeHub, "a transfer resumes, at an address that is signed anew") {
  SUBCASE("after a dropped connection") { storage_faults = {drop_after(1000)}; }
  SUBCASE("after a reply that ends as if it were whole") {
    storage_faults = {[](Response& response) { response.body.resize(1000); }};
  }
  CHECK(weights_arrive());
  const std::vector<Request> seen = storage.requests();
  REQUIRE(seen.size() == 2);
  CHECK(seen[1].header("range") == "bytes=1000-");
  CHECK(seen[1].query.at("signature") != seen[0].query.at("signature"));
}

TEST_CASE_FIXTURE(FakeHub, "a transfer survives a stall") {
  downloads.settings.download_timeout_seconds = 0.9;
  storage_faults = {[](Response& response) {
    response.cut_after = 5000;
    response.stall = true;
  }};
  CHECK(weights_arrive());
  CHECK(contains(downloads.notices, "no data for 0.9 s"));
  CHECK(storage.requests().back().header("range") == "bytes=5000-");
}

TEST_CASE_FIXTURE(FakeHub, "a server that cannot resume makes the transfer start again") {
  Fault second;
  SUBCASE("it ignores Range") {
    second = [&](Response& response) { response = {.body = weights}; };
  }
  SUBCASE("it answers 416") { second = status(416); }
  SUBCASE("it sends another range") { second = header("Content-Range", "bytes 7-299999/300000"); }
  storage_faults = {drop_after(1000), second};
  CHECK(weights_arrive());
  CHECK(downloads.notices.find("digest") == std::string::npos);
}

TEST_CASE_FIXTURE(FakeHub, "a transfer that advances is never given up") {
  storage_faults.assign(20, drop_after(10'000));
  CHECK(weights_arrive());
  CHECK(downloads.waits == Waits(20, 1));
}

TEST_CASE_FIXTURE(FakeHub, "after five retries it fails, and the next run goes on from there") {
  storage_faults.assign(5, status(503));
  storage_faults.push_front(drop_after(1234));
  CHECK(contains(error(), "HTTP 503"));
  CHECK(downloads.waits == Waits{1, 2, 4, 8, 8});
  CHECK(!fs::exists(blob));
  CHECK(weights_arrive());
  CHECK(storage.requests().back().header("range") == "bytes=1234-");
}

TEST_CASE_FIXTURE(FakeHub, "429 is waited out for as long as the server says") {
  head_faults = {status(429, {{"RateLimit", "\"resolvers\";r=0;t=55"}, {"Retry-After", "3"}}),
                 status(429, {{"RateLimit", "\"resolvers\";r=9;t=55"}, {"Retry-After", "3"}}),
                 status(429)};
  storage_faults = {status(429, {{"Retry-After", "20"}})};
  CHECK(weights_arrive());
  CHECK(downloads.waits == Waits{56, 3, 4, 20});

  head_faults = {status(429, {{"Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"}})};
  CHECK(contains(error("config.json"), "HF_TOKEN"));
  CHECK(downloads.waits.size() == 4);
}

TEST_CASE_FIXTURE(FakeHub, "wrong bytes never reach the cache") {
  SUBCASE("once") {
    storage_faults = {flip_last_byte, [](Response& response) { response.body += "more"; }};
  }
  SUBCASE("in a part left by an earlier run") {
    downloads.home.write(blob.string() + ".incomplete", "not the start");
  }
  SUBCASE("in a blob that was cut short") {
    repo().file("w/model.bin");
    fs::resize_file(blob, 5);
  }
  SUBCASE("every time") {
    storage_faults.assign(3, flip_last_byte);
    CHECK(contains(error(), "its digest is"));
    CHECK(fs::is_empty(folder / "blobs"));
  }
  CHECK(weights_arrive());
}

TEST_CASE_FIXTURE(FakeHub, "a small file is checked against git's digest") {
  head_faults = {[](Response&) {}, header("ETag", std::string(40, 'c'))};
  CHECK(contains(error("config.json"), std::string("its digest is ") + kConfigEtag));
}

TEST_CASE("any mixture of faults ends in the right bytes") {
  Rng rng(5);
  for (int round = 0; round < 15; ++round) {
    FakeHub fake;
    for (int wrong = 0; fake.storage_faults.size() < 5;) {
      const int kind = rng.between(0, wrong < 2 ? 3 : 2);
      wrong += kind == 3 ? 1 : 0;
      const std::vector<Fault> faults = {drop_after(rng.below(50'000)), status(429), status(416),
                                         flip_last_byte};
      fake.storage_faults.push_back(faults[kind]);
    }
    INFO("round ", round, "\n", fake.downloads.notices);
    CHECK(fake.weights_arrive());
  }
}

TEST_CASE_FIXTURE(FakeHub, "a second download waits for the lock, and then finds the blob") {
  const fs::path lock =
      downloads.home.write("hub/.locks/models--acme--tiny/" + sha256(weights) + ".lock", "");
  const int other_process = open(lock.c_str(), O_RDWR);
  REQUIRE(flock(other_process, LOCK_EX) == 0);
  downloads.settings.wait = [&](double) {
    downloads.home.write(blob, weights);
    close(other_process);
  };
  CHECK(weights_arrive());
  CHECK(contains(downloads.notices, "waiting for another download"));
  CHECK(storage.count("GET") == 0);
}

TEST_CASE_FIXTURE(FakeHub, "progress rises to the size, and ends once") {
  std::vector<DownloadProgress> calls;
  downloads.settings.progress = [&](const DownloadProgress& now) { calls.push_back(now); };
  storage_faults = {drop_after(1000)};
  CHECK(weights_arrive());
  REQUIRE(calls.size() >= 3);
  for (size_t i = 1; i < calls.size(); ++i) {
    CHECK(calls[i - 1].done <= calls[i].done);
    CHECK(!calls[i - 1].ended);
  }
  CHECK(calls.back().ended);
  CHECK(calls.back().done == weights.size());
  CHECK(calls.back().total == weights.size());
}

TEST_CASE_FIXTURE(FakeHub, "the cache serves without the Hub") {
  HubRepo online = repo();
  online.file("config.json");
  online.optional_file("absent.json");
  head_faults = {status(404)};  // As a mirror says it.
  online.optional_file("mirror.json");
  CHECK(!fs::exists(folder / ".no_exist" / kCommit / "mirror.json"));

  std::string advice = "check the network";
  SUBCASE("offline") {
    downloads.settings.offline = true;
    advice = "HF_HUB_OFFLINE";
  }
  SUBCASE("unreachable") { hub.stop(); }
  const size_t requests = hub.requests().size();
  HubRepo tiny = repo();
  CHECK(read_file(tiny.file("config.json")) == kConfig);
  CHECK(tiny.commit() == kCommit);
  downloads.notices.clear();
  CHECK(!tiny.optional_file("absent.json"));
  CHECK(!tiny.optional_file("mirror.json"));
  CHECK(downloads.notices.empty());
  CHECK(!tiny.optional_file("never-asked.json"));
  CHECK(!tiny.optional_file("never-asked.json"));
  CHECK(downloads.notices ==
        "acme/tiny: never-asked.json is not in the cache; taking it to be absent\n");
  CHECK(contains(error(), advice));
  CHECK(downloads.waits.empty());
  CHECK(hub.requests().size() == requests);
}

TEST_CASE_FIXTURE(FakeHub,
                  "a busy Hub leaves the cached commit in use, and is asked for the rest") {
  repo().file("config.json");
  main = kLaterCommit;
  head_faults = {status(503), status(503)};
  HubRepo tiny = repo();
  tiny.file("config.json");
  CHECK(contains(downloads.notices, "using the cached commit aaaa"));
  CHECK(tiny.optional_file("w/model.bin") == folder / "snapshots" / kCommit / "w/model.bin");
}

TEST_CASE_FIXTURE(FakeHub, "a network that fails midway never makes a file look absent") {
  HubRepo tiny = repo();
  tiny.file("config.json");
  hub.stop();
  CHECK(contains(error_of([&] { tiny.optional_file("w/model.bin"); }), "cannot download"));
}

TEST_CASE_FIXTURE(FakeHub, "no network and no cache is an error after one short wait") {
  hub.stop();
  CHECK(contains(error(), "kvstress fetch"));
  CHECK(downloads.waits == Waits{1});
  downloads.settings.offline = true;
  CHECK(contains(error_of([&] { repo().optional_file("x"); }), "not in the cache"));
}

TEST_CASE_FIXTURE(FakeHub, "the Hub's refusals say what to do, at once") {
  CHECK(contains(error_of([&] { repo("acme/tinny").file("x"); }), "check the spelling"));
  CHECK(contains(error_of([&] { repo("acme/tiny@nope").optional_file("x"); }), "no branch"));
  CHECK(contains(error("x.json"), "acme/tiny has no file x.json"));
  head_faults = {status(401, {{"X-Error-Code", "GatedRepo"}}), status(403),
                 status(401, {{"X-Error-Message", "Invalid credentials in Authorization header"}})};
  CHECK(contains(error(), "accept its terms at " + hub.url() + "/acme/tiny, and set HF_TOKEN"));
  CHECK(contains(error(), "refuses access"));
  downloads.settings.token = "hf_old";
  CHECK(contains(error(), "rejects your token"));
  CHECK(downloads.waits.empty());
}

TEST_CASE_FIXTURE(FakeHub, "no name from a server or a user leaves the cache") {
  head_faults = {header("X-Linked-Etag", "../../../escaped"), header("X-Linked-Etag", ".."),
                 header("X-Repo-Commit", "../../../escaped"), status(200)};
  CHECK(contains(error(), "no valid ETag"));
  CHECK(contains(error(), "no valid ETag"));
  CHECK(contains(error(), "no valid commit"));
  CHECK(contains(error(), "login page"));
  for (const char* name : {"../x", "/x", "a/../../x", "a\\b", "a//b", "", "a\nb"}) {
    CHECK(contains(error(name), "not a file name inside"));
  }
  for (const char* spec : {"", "a/b/c", "../b", "a--b", "a/b@", "a/b@../x", "a b", "/a"}) {
    CHECK(contains(error_of([&] { repo(spec); }), "not a Hugging Face id"));
  }
  CHECK(is_hub_id("gpt2"));
  CHECK(is_hub_id("Qwen/Qwen2.5-0.5B@refs/pr/1"));
  CHECK(fs::is_empty(downloads.home.path()));
}

TEST_CASE_FIXTURE(FakeHub, "redirects are limited in number and to HTTP") {
  storage_faults = {
      status(302, {{"Location", "file://" + downloads.home.write("f", weights).string()}})};
  CHECK(contains(error(), "not an http or https URL"));
  head_faults.assign(11, status(307, {{"Location", "/again"}}));
  CHECK(contains(error(), "more than 10 redirects"));
}

TEST_CASE_FIXTURE(FakeHub, "a cache that cannot be written says what to set") {
  downloads.home.write("hub", "a file in the folder's place");
  CHECK(contains(error(), "set HF_HOME"));
}

TEST_CASE_FIXTURE(FakeHub, "a plain URL is downloaded once") {
  const std::string url = storage.url() + "/data/dev.jsonl?raw=1";
  const auto dropped_with = [](const std::string& etag) -> Fault {
    return [=](Response& response) {
      response.cut_after = 500;
      if (!etag.empty()) response.headers["ETag"] = etag;
    };
  };
  std::string digest;
  std::string range = "bytes=500-";
  SUBCASE("a digest lets it resume") {
    digest = sha256(weights);
    storage_faults = {dropped_with("")};
  }
  SUBCASE("so does an ETag") { storage_faults = {dropped_with("\"v1\"")}; }
  SUBCASE("with neither, parts are never joined") {
    storage_faults = {dropped_with("")};
    range = "";
  }
  const fs::path path = download_url(url, digest, downloads.settings);
  CHECK(path.filename() == "dev.jsonl");
  CHECK(read_file(path) == weights);
  CHECK(storage.requests().back().header("range") == range);
  CHECK(storage.requests().back().header("if-range") ==
        (digest.empty() && !range.empty() ? "\"v1\"" : ""));
  CHECK(download_url(url, digest, downloads.settings) == path);
  CHECK(storage.count("GET") == 2);
  CHECK(contains(error_of([&] { download_url(url, sha256("other"), downloads.settings); }),
                 "its digest is"));
}

}  // namespace
}  // namespace kvstress::test
