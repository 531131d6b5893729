// Between a sweep's waves, the shared cache keeps some of a pool's pages.
#include <set>

#include "kernels/cpu/page_pool.h"
#include "tests/support/support.h"

namespace kvstress::test {

TEST_CASE("a pool gives back its idle slabs while another is in use") {
  PagePool pool(size_t{1} << 20);  // Four to a slab.
  std::vector<PagePool::Page> pages(12);
  for (PagePool::Page& page : pages) page = pool.take();
  const PagePool::Page kept = pages[5];
  *kept = std::byte{7};
  pages.assign(12, nullptr);
  CHECK(pool.release_idle() == 8);
  CHECK(pool.release_idle() == 0);

  std::set<std::byte*> distinct = {kept.get()};
  for (PagePool::Page& page : pages) {
    page = pool.take();
    *page = std::byte{0};
    distinct.insert(page.get());
  }
  CHECK(distinct.size() == 13);
  CHECK(*kept == std::byte{7});
}

}  // namespace kvstress::test
