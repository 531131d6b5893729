#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

TEST_CASE("a message that quotes a file stays short, and sends no escapes to the terminal") {
  const Workspace here;
  here.write("c.json", "{\"\\u001b[2J" + std::string(100'000, 'a') + "\": 1}");
  const std::string message = here.refuse("run --config c.json");
  CHECK(contains(message, "c.json: \"\\x1b[2Jaaa"));
  CHECK(contains(message, "is not a setting"));
  CHECK(message.size() < 5000);
}

}  // namespace
}  // namespace kvstress::test
