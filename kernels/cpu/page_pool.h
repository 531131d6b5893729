#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace kvstress {

// Equal blocks of floats. A page that is let go serves the next request, so evicted memory is
// reused and a long run touches fresh memory only at its peak. The pool must outlive its pages.
class PagePool {
 public:
  using Page = std::shared_ptr<float>;

  explicit PagePool(int page_floats);

  int page_floats() const { return page_floats_; }
  // Its content is whatever was left in it.
  Page take();

 private:
  void grow();

  int page_floats_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> slabs_;
  std::vector<float*> free_;
};

}  // namespace kvstress
