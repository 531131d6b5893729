// The environment variables that say where downloads come from and go to.
#include "datasets/download_settings.h"

#include <cstdlib>
#include <map>

#include "tests/support/support.h"

namespace kvstress::test {
namespace {

// Sets variables and puts the old values back. A null value unsets.
class Environment {
 public:
  ~Environment() {
    for (const auto& [name, value] : old_) apply(name.c_str(), value ? value->c_str() : nullptr);
  }
  void set(const char* name, const char* value) {
    const char* old = std::getenv(name);
    old_.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    apply(name, value);
  }

 private:
  static void apply(const char* name, const char* value) {
    value != nullptr ? setenv(name, value, 1) : unsetenv(name);
  }
  std::map<std::string, std::optional<std::string>> old_;
};

TEST_CASE_FIXTURE(Environment, "huggingface_hub's variables are honoured, in its order") {
  for (const char* name :
       {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN", "KVSTRESS_CACHE", "UNSET"}) {
    set(name, nullptr);
  }
  const TempDir home;
  set("HOME", home.path().c_str());
  const auto now = DownloadSettings::from_environment;
  CHECK(now().hub_cache == home.path() / ".cache/huggingface/hub");
  set("XDG_CACHE_HOME", "~/xdg");
  CHECK(now().hub_cache == home.path() / "xdg/huggingface/hub");
  set("HF_HOME", "$HOME/hf");
  CHECK(now().own_cache == home.path() / "hf/kvstress");
  set("HUGGINGFACE_HUB_CACHE", "${HOME}/old");
  CHECK(now().hub_cache == home.path() / "old");
  set("HF_HUB_CACHE", "~/$UNSET/new$");
  CHECK(now().hub_cache == home.path() / "$UNSET/new$");

  CHECK(now().token.empty());
  home.write("hf/token", "from_file\r\n");
  set("HF_TOKEN", " ");
  CHECK(now().token == "from_file");
  set("HF_TOKEN", "from_variable\n");
  CHECK(now().token == "from_variable");

  CHECK(!now().offline);
  set("TRANSFORMERS_OFFLINE", "Yes");
  CHECK(now().offline);
  set("HF_ENDPOINT", "https://mirror.example/");
  set("KVSTRESS_VIEWER_ENDPOINT", "https://viewer.example");
  set("HF_HUB_ETAG_TIMEOUT", "1500000000");
  CHECK(now().hub_endpoint == "https://mirror.example");
  CHECK(now().viewer_endpoint == "https://viewer.example");
  CHECK(now().metadata_timeout_seconds == 1.5e9);

  SUBCASE("a token of two lines") {
    set("HF_TOKEN", "secret\nX-Other: 1");
    CHECK(error_of(now) ==
          "HF_TOKEN must hold one access token, with no spaces or line breaks in it");
  }
  SUBCASE("a timeout in words") {
    set("HF_HUB_DOWNLOAD_TIMEOUT", "long");
    CHECK(contains(error_of(now), "HF_HUB_DOWNLOAD_TIMEOUT"));
  }
  SUBCASE("an endpoint without a scheme") {
    set("HF_ENDPOINT", "mirror.example");
    CHECK(contains(error_of(now), "HF_ENDPOINT must be a URL"));
  }
}

}  // namespace
}  // namespace kvstress::test
