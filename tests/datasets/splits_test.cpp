#include "datasets/splits.h"

#include <numeric>

#include "common/digest.h"
#include "common/error.h"
#include "datasets/net/http.h"
#include "datasets/records.h"
#include "tests/datasets/archives.h"
#include "tests/datasets/local_server.h"

namespace kvstress::test {
namespace {

using Offsets = std::vector<size_t>;

std::string row_text(size_t index, const std::string& revision) {
  return fmt::format(R"({{"goal":"é {} of {}","choices":{{"text":["a","b"]}}}})", index, revision);
}

std::string rows_text(size_t count, const std::string& revision) {
  std::string lines;
  for (size_t i = 0; i < count; ++i) lines += row_text(i, revision) + '\n';
  return lines;
}

void replace(std::string& text, std::string_view from, std::string_view to) {
  text.replace(text.find(from), from.size(), to);
}

Response viewer_error(int status, const std::string& code) {
  return {status, {{"X-Error-Code", code}}, R"({"error":"in the server's words"})"};
}

// The dataset viewer as its documentation describes it, beside a publisher and the Hub's files.
class FakeServices {
 public:
  size_t rows = 250;
  size_t page_rows = 100;
  std::string revision = "r1";
  std::map<size_t, std::function<void(Response&)>> faults;  // By the number of the /rows request.
  std::map<std::string, std::string> files;
  Offsets offsets;
  // At most so many pages in each window. Past that comes a 429 that does not say for how long.
  size_t pages_a_window = SIZE_MAX;
  double window_seconds = 60;
  std::map<int, size_t> served;  // By window.
  LocalServer server{[this](const Request& request) {
    return request.path == "/rows" ? page(request) : file(request);
  }};
  Downloads downloads{server.url()};
  SplitSource source{.hub_id = "acme/quiz", .config = "main", .split = "test", .count = 250};

  double seconds() const {
    return std::accumulate(downloads.waits.begin(), downloads.waits.end(), 0.0);
  }
  DownloadedSplit download() const { return download_split(source, downloads.settings); }
  std::string content() const { return read_data_text(download().file); }
  std::string error() const {
    return error_of([&] { download(); });
  }

 private:
  Response page(const Request& request) {
    const auto& query = request.query;
    const size_t offset = std::stoul(query.at("offset"));
    const size_t length = std::stoul(query.at("length"));
    offsets.push_back(offset);
    if (served[static_cast<int>(seconds() / window_seconds)]++ >= pages_a_window) {
      return {.status = 429, .body = "<html>Too many requests</html>"};
    }
    if (length > 100) return viewer_error(422, "InvalidParameter");
    if (query.at("dataset") + query.at("config") + query.at("split") != "acme%2Fquizmaintest") {
      return viewer_error(404, "ResponseNotFound");
    }
    std::string list;
    for (size_t i = offset; i < std::min(rows, offset + std::min(length, page_rows)); ++i) {
      list += fmt::format(R"({}{{"row_idx":{},"row":{},"truncated_cells":[]}})",
                          i > offset ? "," : "", i, row_text(i, revision));
    }
    Response response{
        .headers = {{"X-Revision", revision}},
        .body = fmt::format(
            R"({{"features":[],"rows":[{}],"num_rows_total":{},"num_rows_per_page":100,"partial":false}})",
            list, rows)};
    if (faults.contains(offsets.size())) faults[offsets.size()](response);
    return response;
  }

  Response file(const Request& request) {
    const std::string name = request.path.substr(request.path.rfind('/') + 1);
    if (!files.contains(name)) return {.status = 404};
    return {.headers = {{"ETag", sha256(files[name])}, {"X-Repo-Commit", std::string(40, 'a')}},
            .body = files[name]};
  }
};

TEST_CASE_FIXTURE(FakeServices, "a split is paged through once, and then comes from the cache") {
  const DownloadedSplit split = download();
  CHECK(offsets == Offsets{0, 100, 200});
  CHECK(read_file(split.file.path) == rows_text(250, "r1"));
  CHECK(split.sha256 == sha256(rows_text(250, "r1")));
  CHECK(split.origin == "acme/quiz@r1 main/test");
  CHECK(downloads.waits == std::vector<double>{0.6, 0.6});
  const size_t requests = server.requests().size();

  CHECK(download().origin == split.origin);
  downloads.settings.offline = true;
  CHECK(download().sha256 == split.sha256);
  CHECK(server.requests().size() == requests);
}

TEST_CASE_FIXTURE(FakeServices, "pages may be shorter than asked for") {
  page_rows = 90;
  CHECK(content() == rows_text(250, "r1"));
  CHECK(offsets == Offsets{0, 90, 180});
}

TEST_CASE_FIXTURE(FakeServices, "a cached split that was edited is downloaded again") {
  downloads.home.write(download().file.path, rows_text(250, "edited"));
  CHECK(content() == rows_text(250, "r1"));
}

TEST_CASE_FIXTURE(FakeServices,
                  "paging waits out rate limits, unready replies and lost connections") {
  faults[1] = [](Response& reply) { reply = viewer_error(500, "ResponseNotReady"); };
  faults[3] = [](Response& reply) { reply = {429, {{"RateLimit", "\"api\";r=0;t=120"}}}; };
  faults[4] = [](Response& reply) { reply.cut_after = 100; };
  CHECK(content() == rows_text(250, "r1"));
  CHECK(offsets == Offsets{0, 0, 100, 100, 100, 200});
  CHECK(downloads.waits == std::vector<double>{1, 0.6, 121, 1, 1.2});
}

TEST_CASE_FIXTURE(FakeServices, "HellaSwag's 101 pages come through a limit that names no time") {
  source.count = rows = 10042;
  double most_seconds = 0;
  SUBCASE("30 a minute") {
    pages_a_window = 30;
    most_seconds = 300;
  }
  SUBCASE("30 in five minutes") {
    pages_a_window = 30;
    window_seconds = 300;
    most_seconds = 1100;
  }
  CHECK(content() == rows_text(rows, "r1"));
  CHECK(seconds() < most_seconds);
  CHECK(offsets.size() < 101 + 30);
}

TEST_CASE_FIXTURE(FakeServices, "a limit that never ends is given up, and the pages are kept") {
  pages_a_window = 2;
  window_seconds = 1e6;
  CHECK(contains(error(), "HTTP 429; setting HF_TOKEN may help; 200 of 250 rows are kept"));
  CHECK(seconds() > 600);
  CHECK(seconds() < 660);
  pages_a_window = SIZE_MAX;
  offsets.clear();
  CHECK(content() == rows_text(250, "r1"));
  CHECK(offsets == Offsets{200});
}

TEST_CASE("the token goes where huggingface_hub sends it") {
  DownloadSettings settings;
  const std::string viewer = "https://datasets-server.huggingface.co/rows";
  CHECK(takes_hub_token("https://huggingface.co/datasets/a/b", settings));
  CHECK(takes_hub_token(viewer, settings));
  settings.viewer_endpoint = "https://viewer.example";
  for (const char* url :
       {"https://viewer.example/rows", "http://datasets-server.huggingface.co",
        "https://huggingface.co@other.example", "https://huggingface.co.example"}) {
    CHECK_FALSE(takes_hub_token(url, settings));
  }
  settings.hub_endpoint = "https://mirror.example";
  CHECK(takes_hub_token("https://mirror.example/datasets/a/b", settings));
  CHECK_FALSE(takes_hub_token(viewer, settings));
}

TEST_CASE_FIXTURE(FakeServices, "the viewer gets the token, but not a host that it redirects to") {
  downloads.settings.token = "hf_secret";
  const LocalServer other([](const Request&) { return Response{.status = 404}; });
  faults[2] = [&](Response& reply) { reply = {302, {{"Location", other.url() + "/rows"}}}; };
  source.url = other.url() + "/quiz.jsonl";
  CHECK(contains(error(), "HTTP 404"));
  CHECK(server.requests().back().header("authorization") == "Bearer hf_secret");
  REQUIRE(other.requests().size() == 2);
  for (const Request& request : other.requests()) CHECK(request.header("authorization").empty());
}

TEST_CASE_FIXTURE(FakeServices, "a split of many pages comes from its publisher's file") {
  source.url = server.url() + "/quiz.jsonl";
  std::string from = "file";
  SUBCASE("many") { rows = 3001; }
  SUBCASE("few") { from = "r1"; }
  source.count = rows;
  files["quiz.jsonl"] = rows_text(rows, "file");
  CHECK(content() == rows_text(rows, from));
  CHECK(offsets.empty() == (from == "file"));
}

TEST_CASE_FIXTURE(FakeServices, "a publisher's archive may be in another repository on the Hub") {
  source.hub_file = "quiz.zip";
  source.hub_file_repo = "other/copy@" + std::string(40, 'a');
  source.member = "test.raw";
  source.file_holds_records = false;
  files["quiz.zip"] = zipped({{"q/test.raw", "Text."}, {"q/train.raw", "More."}});
  CHECK(content() == "Text.");
  CHECK(download().origin == source.hub_file_repo + " quiz.zip");
  CHECK(server.requests().at(0).path.starts_with("/datasets/other/copy/resolve/aaaa"));
}

TEST_CASE_FIXTURE(FakeServices, "a download that failed goes on from its last page") {
  faults[3] = [](Response& reply) { reply = viewer_error(404, "ResponseNotFound"); };
  CHECK(contains(error(), "HTTP 404 ResponseNotFound"));
  offsets.clear();
  faults.clear();
  SUBCASE("of the same revision") {
    CHECK(content() == rows_text(250, "r1"));
    CHECK(offsets == Offsets{200});
  }
  SUBCASE("unless the revision has changed") {
    revision = "r2";
    CHECK(content() == rows_text(250, "r2"));
    CHECK(offsets == Offsets{200, 0, 100, 200});
  }
}

TEST_CASE_FIXTURE(FakeServices, "pages of two revisions are never mixed") {
  SUBCASE("one change") {
    faults[2] = [&](Response&) { revision = "r2"; };
    CHECK(content() == rows_text(250, "r2"));
    CHECK(download().origin == "acme/quiz@r2 main/test");
  }
  SUBCASE("changes without end") {
    for (size_t i = 1; i < 50; ++i) faults[i] = [&](Response&) { revision += "+"; };
    CHECK(contains(error(), "keeps changing"));
  }
}

TEST_CASE_FIXTURE(FakeServices, "rows that are not the whole official split are refused") {
  std::string expected;
  SUBCASE("a truncated cell") {
    faults[2] = [](Response& reply) { replace(reply.body, "cells\":[]", "cells\":[\"goal\"]"); };
    expected = "truncated \"goal\" in row 100";
  }
  SUBCASE("another count") {
    rows = 251;
    expected = "it has 251 rows, but the official split has 250";
  }
  SUBCASE("a partial copy") {
    rows = 200;
    faults[1] = [](Response& reply) { replace(reply.body, "false", "true"); };
    expected = "200 rows of a partial copy";
  }
  SUBCASE("a row out of place") {
    faults[1] = [](Response& reply) { replace(reply.body, "idx\":7,", "idx\":8,"); };
    expected = "row 8 in place of row 7";
  }
  SUBCASE("an empty page") {
    page_rows = 0;
    expected = "it sent 0 rows";
  }
  SUBCASE("a login page") {
    faults[1] = [](Response& reply) { reply.body = "<html>"; };
    expected = "not valid JSON";
  }
  const std::string message = error();
  CHECK(contains(message, expected));
  CHECK(contains(message, "--data-dir"));
  downloads.settings.offline = true;
  CHECK(contains(error(), "not in the cache"));
}

TEST_CASE_FIXTURE(FakeServices, "the Hub's own file comes first, if it has the official count") {
  source.hub_file = "data/test.jsonl.gz";
  SUBCASE("it has") {
    files["test.jsonl.gz"] = gzipped(rows_text(250, "file"));
    CHECK(download().sha256 == sha256(rows_text(250, "file")));
    CHECK(download().origin == "acme/quiz@" + std::string(40, 'a') + " main/test");
    CHECK(server.requests().size() == 2);
  }
  SUBCASE("it has not") {
    files["test.jsonl.gz"] = gzipped(rows_text(249, "file"));
    CHECK(content() == rows_text(250, "r1"));
    CHECK(contains(downloads.notices, "has 249 records, but the official split has 250"));
  }
}

TEST_CASE_FIXTURE(FakeServices, "the publisher's archive serves when the viewer cannot") {
  for (size_t i = 1; i < 9; ++i) {
    faults[i] = [](Response& reply) { reply = viewer_error(500, "TooBigContentError"); };
  }
  source.count = 3;
  source.url = server.url() + "/quiz.zip";
  source.member = "dev.jsonl";
  source.labels_member = "dev-labels.lst";
  const auto publish = [&](const std::string& labels) {
    files["quiz.zip"] =
        zipped({{"q/dev.jsonl", rows_text(3, "zip")}, {"q/dev-labels.lst", labels}});
  };

  // Neither bad copy may stay in the cache.
  files["quiz.zip"] = "<html>Please log in</html>";
  CHECK(contains(error(), "TooBigContentError"));
  publish("0\n1\n");
  CHECK(contains(error(), "dev-labels.lst has 2 records, but the official split has 3"));
  CHECK(downloads.waits.empty());

  publish("0\n1\n1\n");
  const DownloadedSplit split = download();
  CHECK(split.origin == source.url);
  CHECK(read_records(split.file)[2].text("goal") == "é 2 of zip");
  CHECK(read_records(*split.labels)[2].integer() == 1);
  CHECK(split.sha256 == sha256(sha256(rows_text(3, "zip")) + sha256("0\n1\n1\n")));
  const size_t requests = server.requests().size();
  CHECK(download().sha256 == split.sha256);
  CHECK(server.requests().size() == requests);
}

TEST_CASE_FIXTURE(FakeServices, "with Arrow, the Hub's Parquet copy comes before the viewer") {
  faults[1] = [](Response& reply) { reply = viewer_error(500, "TooBigContentError"); };
  files["0000.parquet"] = files["0001.parquet"] = read_file(fixture("datasets/quiz.parquet"));
  source.count = 6;
  if (has_arrow_support()) {
    CHECK(read_records(download().file)[4].text("question") == "Où?");
    CHECK(offsets.empty());
  } else {
    CHECK(contains(error(), "TooBigContentError"));
  }
}

TEST_CASE_FIXTURE(FakeServices, "without a network each way is given up after one short wait") {
  source.url = server.url() + "/quiz.jsonl";
  server.stop();
  const std::string message = error();
  CHECK(contains(message, "\n  the dataset viewer: "));
  CHECK(contains(message, "\n  the publisher's file: "));
  CHECK(downloads.waits == std::vector<double>(has_arrow_support() ? 3 : 2, 1));
}

TEST_CASE_FIXTURE(FakeServices, "a split's name cannot leave the cache") {
  source.config = "../../..";
  CHECK(contains(error(), "does not name a split"));
}

}  // namespace
}  // namespace kvstress::test
