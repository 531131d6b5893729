#include "tasks/settled.h"

#include "tests/support/support.h"
#include "tests/tasks/prepared.h"

namespace kvstress::test {
namespace {

bool settles(const Prepared& task, const std::string& reply) {
  const Response response{.text = reply};
  return is_settled(*task.samples, task[0], {&response, 1});
}

TEST_CASE("a reply at the cap is settled once its answer is complete, right or wrong") {
  const Prepared passkey("passkey");
  const std::string key = passkey[0].text.answers.at(0);
  CHECK(settles(passkey, " " + key + ". Remember that the"));
  CHECK(settles(passkey, " 17. Remember that the"));
  CHECK_FALSE(settles(passkey, " " + key.substr(0, 3)));
  CHECK_FALSE(settles(passkey, " " + key));
  CHECK_FALSE(settles(passkey, " Let me think about"));
  CHECK_FALSE(settles(passkey, ""));
}

TEST_CASE("where an answer may come anywhere, only a right reply is settled") {
  const Prepared needle("niah_single_1");
  CHECK(settles(needle, needle[0].text.answers.at(0) + ". And so"));
  CHECK_FALSE(settles(needle, " 17. And so"));
}

}  // namespace
}  // namespace kvstress::test
