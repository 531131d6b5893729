#include "datasets/filler.h"

#include "datasets/filler_prose.h"
#include "datasets/filler_text.h"
#include "datasets/hub.h"

namespace kvstress {
namespace {

std::unique_ptr<Filler> open_filler(const std::string& name) {
  if (name == FillerSource::kBuiltIn) return make_prose_filler();
  return make_text_filler(read_named_filler_text(name));
}

}  // namespace

std::string read_named_filler_text(const std::string& name) {
  if (name != "c4") return read_filler_text(DataFile::parse(name));
  HubRepo c4(RepoKind::kDataset, "allenai/c4");
  return read_filler_text({c4.file("en/c4-validation.00000-of-00008.json.gz")});
}

FillerSource::FillerSource(std::string_view name) : name_(name.empty() ? kBuiltIn : name) {}

const Filler& FillerSource::get() {
  const std::scoped_lock lock(mutex_);
  if (!filler_) filler_ = open_filler(name_);
  return *filler_;
}

}  // namespace kvstress
