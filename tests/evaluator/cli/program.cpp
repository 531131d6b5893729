#include "tests/evaluator/cli/program.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "common/files.h"
#include "common/text.h"
#include "records/run_files.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

std::string program_path() {
  const char* named = std::getenv("KVSTRESS_PROGRAM");
  if (named != nullptr) return fs::absolute(named);
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / "kvstress";
}

void redirect(int descriptor, const std::string& file, int flags) {
  dup2(open(file.c_str(), flags, 0666), descriptor);
}

}  // namespace

Workspace::Workspace() { fs::create_directory_symlink(fixture("models/llama"), path("tiny")); }

pid_t Workspace::start(const std::string& command_line, const Launch& launch) const {
  std::vector<std::string> words = split("kvstress " + command_line, ' ');
  std::erase(words, "");
  std::map<std::string, std::string> variables = launch.environment;
  variables.try_emplace("CUDA_VISIBLE_DEVICES");  // So that `auto` is the CPU on any machine.
  variables.insert({{"HOME", path("home")}, {"HF_HUB_OFFLINE", "1"}});
  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [name, value] : variables) {
    environment.push_back(name + '=');
    environment.back() += value;
  }
  const auto pointers = [](std::vector<std::string>& texts) {
    std::vector<char*> list(texts.size() + 1);
    for (size_t i = 0; i < texts.size(); ++i) list[i] = texts[i].data();
    return list;
  };
  const std::string program = program_path();
  if (!launch.input.empty()) write(".input", launch.input);
  const pid_t process = fork();
  REQUIRE(process >= 0);
  if (process > 0) return process;

  if (chdir(dir_.path().c_str()) != 0) _exit(127);
  redirect(STDIN_FILENO, launch.input.empty() ? "/dev/null" : ".input", O_RDONLY);
  redirect(STDOUT_FILENO, ".out" + std::to_string(getpid()), O_WRONLY | O_CREAT);
  redirect(STDERR_FILENO, ".err" + std::to_string(getpid()), O_WRONLY | O_CREAT);
  if (const auto bytes = static_cast<rlim_t>(launch.file_size_limit); bytes > 0) {
    const rlimit limit{bytes, bytes};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  if (launch.in_child) launch.in_child();
  execve(program.c_str(), pointers(words).data(), pointers(environment).data());
  _exit(127);
}

Exit Workspace::wait(pid_t process) const {
  int status = 0;
  REQUIRE(waitpid(process, &status, 0) == process);
  const auto take = [&](const std::string& stream) {
    const std::string name = stream + std::to_string(process);
    std::string text = size(name) > 0 ? read(name) : "";
    fs::remove(path(name));
    return text;
  };
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), take(".out"), take(".err")};
}

void Workspace::await_growth(pid_t process, const std::string& file, int64_t bytes) const {
  siginfo_t ended = {};
  while (size(file) <= bytes && ended.si_pid == 0) {
    usleep(1000);
    if (waitid(P_PID, process, &ended, WEXITED | WNOHANG | WNOWAIT) != 0) return;
  }
}

Exit Workspace::run(const std::string& command_line, const Launch& launch) const {
  return wait(start(command_line, launch));
}

std::string Workspace::succeed(const std::string& command_line, const Launch& launch) const {
  const Exit exit = run(command_line, launch);
  REQUIRE_MESSAGE(exit.code == 0, command_line, ": ", exit.err);
  return exit.out;
}

std::string Workspace::refuse(const std::string& command_line, const Launch& launch) const {
  const Exit exit = run(command_line, launch);
  CHECK_MESSAGE(exit.code == 2, command_line, ": ", exit.err);
  CHECK(exit.out.empty());
  return exit.err;
}

std::string Workspace::read(const std::string& name) const { return read_file(path(name)); }

int64_t Workspace::size(const std::string& name) const {
  std::error_code missing;
  const uintmax_t bytes = fs::file_size(path(name), missing);
  return missing ? 0 : static_cast<int64_t>(bytes);
}

void Workspace::copy_model(const std::string& name) const {
  fs::copy(fixture("models/llama"), path(name));
}

void Workspace::replace(const std::string& name, const std::string& from,
                        const std::string& to) const {
  std::string text = read(name);
  const size_t at = text.find(from);
  REQUIRE_MESSAGE(at != std::string::npos, name, " lacks ", from);
  write(name, text.replace(at, from.size(), to));
}

StoredRun Workspace::stored(const std::string& run) const {
  return read_run(path(run), WithRecords::kYes);
}

std::map<std::string, std::string> Workspace::snapshot(const std::string& folder) const {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path(folder))) {
    files[entry.path().filename()] = read_file(entry.path());
  }
  return files;
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines = split(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

}  // namespace kvstress::test
