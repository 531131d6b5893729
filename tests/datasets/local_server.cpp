#include "tests/datasets/local_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "common/error.h"
#include "common/files.h"
#include "common/rng.h"
#include "common/text.h"

namespace kvstress::test {
namespace {

Request parse_request(const std::string& text) {
  const std::vector<std::string> lines = split(text, '\n');
  const std::vector<std::string> words = split(lines[0], ' ');
  const std::vector<std::string> target = split(words.at(1), '?');
  Request request{.method = words[0], .path = target[0]};
  for (const std::string& pair : split(target.size() > 1 ? target[1] : "", '&')) {
    request.query[pair.substr(0, pair.find('='))] = pair.substr(pair.find('=') + 1);
  }
  for (const std::string& line : std::span(lines).subspan(1)) {
    const size_t colon = line.find(':');
    request.headers[ascii_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  return request;
}

}  // namespace

std::string Request::header(const std::string& name) const {
  return headers.contains(name) ? headers.at(name) : "";
}

LocalServer::LocalServer(Handler handler)
    : handler_(std::move(handler)), socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  static const int no_proxy = setenv("no_proxy", "127.0.0.1", 1);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (no_proxy != 0 || bind(socket_, generic, size) != 0 || listen(socket_, 16) != 0 ||
      getsockname(socket_, generic, &size) != 0) {
    throw Error("cannot start a local server: {}", last_system_error());
  }
  port_ = ntohs(address.sin_port);
  thread_ = std::thread([this] {
    std::vector<std::jthread> serving;
    for (int connection = 0;
         (connection = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      serving.emplace_back([this, connection] {
        serve(connection);
        close(connection);
      });
    }
  });
}

LocalServer::~LocalServer() {
  stop();
  close(socket_);
}

void LocalServer::stop() {
  shutdown(socket_, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

std::string LocalServer::url() const { return fmt::format("http://127.0.0.1:{}", port_); }

std::vector<Request> LocalServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

size_t LocalServer::count(std::string_view method) const {
  size_t found = 0;
  for (const Request& request : requests()) found += request.method == method ? 1 : 0;
  return found;
}

int LocalServer::most_waiting() const {
  const std::lock_guard lock(mutex_);
  return most_waiting_;
}

void LocalServer::serve(int connection) {
  std::string text;
  std::array<char, 4096> piece;
  const auto receive = [&] {
    const ssize_t count = recv(connection, piece.data(), piece.size(), 0);
    if (count > 0) text.append(piece.data(), count);
    return count > 0;
  };
  constexpr std::string_view kBlankLine = "\r\n\r\n";
  while (text.find(kBlankLine) == std::string::npos) {
    if (!receive()) return;
  }
  const size_t head = text.find(kBlankLine) + kBlankLine.size();
  Request request = parse_request(text.substr(0, head));
  while (text.size() < head + parse_integer(request.header("content-length")).value_or(0)) {
    if (!receive()) return;
  }
  request.body = text.substr(head);
  Response response;
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
    response = handler_(request);
    most_waiting_ = std::max(most_waiting_, ++waiting_);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(response.delay_ms));
  {
    const std::lock_guard lock(mutex_);
    --waiting_;
  }
  if (response.announce_length) {
    response.headers["Content-Length"] = std::to_string(response.body.size());
  }
  std::string reply = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\n", response.status);
  for (const auto& [name, value] : response.headers)
    reply += fmt::format("{}: {}\r\n", name, value);
  reply += "\r\n";
  if (request.method != "HEAD") reply += response.body.substr(0, response.cut_after.value_or(-1));
  send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
  if (response.stall) recv(connection, piece.data(), piece.size(), 0);
}

Response serve_bytes(const Request& request, const std::string& content) {
  const std::string range = request.header("range");
  if (range.empty()) return {.body = content};
  const size_t first = std::stoul(range.substr(range.find('=') + 1));
  if (first >= content.size()) return {.status = 416};
  return {.status = 206,
          .headers = {{"Content-Range",
                       fmt::format("bytes {}-{}/{}", first, content.size() - 1, content.size())}},
          .body = content.substr(first)};
}

Downloads::Downloads(const std::string& url)
    : settings{.hub_endpoint = url,
               .viewer_endpoint = url,
               .hub_cache = home.path() / "hub",
               .own_cache = home.path() / "kvstress",
               .metadata_timeout_seconds = 1.5e9,
               .download_timeout_seconds = 1.5e9,
               .notice = [this](std::string_view text) { notices.append(text) += '\n'; },
               .wait = [this](double seconds) { waits.push_back(seconds); }} {}

std::string random_bytes(size_t count, uint64_t seed) {
  Rng rng(seed);
  std::string bytes(count, '\0');
  for (char& byte : bytes) byte = static_cast<char>(rng.next());
  return bytes;
}

}  // namespace kvstress::test
