#include "evaluator/tools/search/boundary.h"

#include <algorithm>
#include <list>
#include <map>
#include <set>

#include "common/lists.h"
#include "evaluator/gate/checks.h"
#include "evaluator/statistics/summarise.h"
#include "evaluator/tools/search/screen.h"

namespace kvstress {
namespace {

// Each costs a whole set of fresh samples, and few rungs that were cleared go unconfirmed.
constexpr size_t kMostConfirmations = 3;

// The search on one ladder. It only says what it needs next, so that several can go in step.
class Climb {
 public:
  Climb(const Ladder& ladder, const Limits& limits)
      : ladder_(ladder),
        limits_{.metric = ladder.metric.name,
                .max_drop = limits.max_drop,
                .min_reference = limits.min_reference},
        schedule_(ladder, *limits.max_drop),
        lacks_samples_(ladder.samples < fewest_search_samples(ladder.metric, *limits.max_drop)) {
    for (const CellKey& cell : ladder.cells)
      screens_.emplace_back(cell, ladder, schedule_, limits_);
  }
  Climb(const Climb&) = delete;
  Climb& operator=(const Climb&) = delete;

  // Open rungs, up to any that has stopped the climb or looks as if it will. Budgets go together,
  // as they share the reading of a sample. Lengths share nothing, so a longer one waits its turn.
  std::vector<RungScreen*> to_screen() {
    std::vector<RungScreen*> open;
    if (lacks_samples_) return open;
    const size_t first = cleared();
    for (size_t rung = first; rung < screens_.size(); ++rung) {
      if (screens_[rung].state() == Screening::kCleared) continue;
      if (screens_[rung].state() != Screening::kOpen ||
          ladder_.cells[rung].length != ladder_.cells[first].length) {
        break;
      }
      open.push_back(&screens_[rung]);
      if (screens_[rung].looks_doubtful()) break;
    }
    return open;
  }

  // Once screening is over: the harshest rung of the unbroken run of cleared ones, and then, if the
  // gate does not pass that, the next milder.
  std::optional<SampleRange> to_confirm() const {
    if (is_settled_ || checks_.size() >= std::min(cleared(), kMostConfirmations)) return {};
    return SampleRange{ladder_.cells[candidate()], ladder_.half(), 2 * ladder_.half()};
  }

  void confirm(const RecordSource& source) {
    const SampleRange range = to_confirm().value();
    Evidence evidence(ladder_.task, ladder_.metric);
    for (int sample = 0; sample < screens_[candidate()].result().samples; ++sample) {
      evidence.rule_out(source.record(range.cell, sample));
    }
    source.add_to(evidence, range);
    Check check = check_drop(range.cell, evidence, limits_);
    Summariser fresh({ladder_.task});
    for (const CellKey& cell : {range.cell.full(), range.cell}) {
      for (int sample = range.first; sample < range.end; ++sample) {
        fresh.add(source.record(cell, sample));
      }
    }
    const Cell cell = fresh.cells().back();
    check.warnings = cell.warnings;
    check.cell_samples = cell.n;

    const size_t rung = candidate();
    if (check.verdict == Verdict::kPass) safe_up_to_ = rung;
    // A weak `full` or an idle budget would be no different for a milder budget.
    const bool is_obstructed = check.verdict == Verdict::kUndecided && !check.lacks_samples;
    is_settled_ = safe_up_to_ || (is_obstructed && range.cell.length == ladder_.cells[0].length);
    checks_[rung] = std::move(check);
  }

  Boundary result() const {
    Boundary boundary{ladder_, {}, safe_up_to_, lacks_samples_};
    for (const RungScreen& screen : screens_) boundary.rungs.push_back(screen.result());
    for (const auto& [rung, check] : checks_) boundary.rungs[rung].confirmation = check;
    return boundary;
  }

 private:
  // How many rungs are cleared without a gap, from the mildest.
  size_t cleared() const {
    const auto is_cleared = [](const RungScreen& s) { return s.state() == Screening::kCleared; };
    return std::find_if_not(screens_.begin(), screens_.end(), is_cleared) - screens_.begin();
  }
  size_t candidate() const { return cleared() - 1 - checks_.size(); }

  const Ladder& ladder_;
  Limits limits_;
  ScreenSchedule schedule_;
  bool lacks_samples_;
  std::vector<RungScreen> screens_;
  std::map<size_t, Check> checks_;
  std::optional<size_t> safe_up_to_;
  bool is_settled_ = false;
};

// Asks for ranges together with their `full`, and counts each record once.
class Purchases {
 public:
  explicit Purchases(RecordSource& source) : source_(source) {}

  void evaluate(const std::vector<SampleRange>& wanted) {
    std::vector<SampleRange> ranges;
    for (const SampleRange& range : wanted) {
      ranges.push_back({range.cell.full(), range.first, range.end});
      ranges.push_back(range);
    }
    for (const SampleRange& range : ranges) {
      std::vector<bool>& known = known_[range.cell];
      known.resize(std::max<size_t>(known.size(), range.end));
      count_ += std::count(known.begin() + range.first, known.begin() + range.end, false);
      std::fill(known.begin() + range.first, known.begin() + range.end, true);
    }
    source_.evaluate(ranges);
  }
  int64_t count() const { return count_; }

 private:
  RecordSource& source_;
  std::map<CellKey, std::vector<bool>> known_;
  int64_t count_ = 0;
};

void screen_all(std::list<Climb>& climbs, Purchases& purchases, const RecordSource& source) {
  for (;;) {
    std::vector<RungScreen*> screens;
    for (Climb& climb : climbs) add_all_new(screens, climb.to_screen());
    if (screens.empty()) return;
    // Those that have waited catch up first, and then all share their samples again.
    int least = INT32_MAX;
    for (const RungScreen* screen : screens) least = std::min(least, screen->wanted().first);
    std::erase_if(screens, [&](const RungScreen* s) { return s->wanted().first > least; });
    std::vector<SampleRange> wanted;
    wanted.reserve(screens.size());
    for (const RungScreen* screen : screens) wanted.push_back(screen->wanted());
    purchases.evaluate(wanted);
    for (RungScreen* screen : screens) screen->advance(source);
  }
}

void confirm_all(std::list<Climb>& climbs, Purchases& purchases, const RecordSource& source) {
  for (;;) {
    std::vector<SampleRange> wanted;
    for (const Climb& climb : climbs) {
      if (const auto range = climb.to_confirm()) wanted.push_back(*range);
    }
    if (wanted.empty()) return;
    purchases.evaluate(wanted);
    for (Climb& climb : climbs) {
      if (climb.to_confirm()) climb.confirm(source);
    }
  }
}

int64_t grid_evaluations(std::span<const Ladder> ladders) {
  std::set<CellKey> counted;
  int64_t total = 0;
  for (const Ladder& ladder : ladders) {
    for (const CellKey& cell : ladder.cells) {
      for (const CellKey& key : {cell.full(), cell}) {
        if (counted.insert(key).second) total += ladder.half();
      }
    }
  }
  return total;
}

}  // namespace

void RecordSource::add_to(Evidence& evidence, const SampleRange& range) const {
  const CellKey full = range.cell.full();
  for (int sample = range.first; sample < range.end; ++sample) {
    evidence.add({record(range.cell, sample), record(full, sample)});
  }
}

Boundaries find_boundaries(std::span<const Ladder> ladders, const Limits& limits,
                           RecordSource& source) {
  std::list<Climb> climbs;
  for (const Ladder& ladder : ladders) climbs.emplace_back(ladder, limits);
  Purchases purchases(source);
  screen_all(climbs, purchases, source);
  confirm_all(climbs, purchases, source);

  Boundaries found{.evaluations = purchases.count(), .grid_evaluations = grid_evaluations(ladders)};
  for (const Climb& climb : climbs) found.each.push_back(climb.result());
  return found;
}

}  // namespace kvstress
