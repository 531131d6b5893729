#include "evaluator/tools/search/boundary.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <map>
#include <set>

#include "common/lists.h"
#include "evaluator/gate/checks.h"
#include "evaluator/statistics/cap_warning.h"
#include "evaluator/statistics/summarise.h"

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
    Cell cell = fresh.cells().back();
    std::vector<const SampleRecord*> records(range.end - range.first);
    for (int sample = range.first; sample < range.end; ++sample)
      records[sample - range.first] = &source.record(range.cell, sample);
    recount_cap_warning(cell, ladder_.task, records, {&ladder_.metric.name, 1});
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

// The last look is the gate's own test, so screening is about as strong as a full grid.
// The earlier looks share what that leaves of the chance of a false claim.
constexpr int kEarlyLooks = 3;
constexpr double kEarlyTail = (kFalseClaimChance - kTail) / kEarlyLooks;
constexpr int kPauses = 16;
// Over what the gate needs when no sample changes. A rung with a quarter of the allowed drop is
// then confirmed about 19 times in 20.
constexpr int kDefaultHeadroom = 4;
constexpr double kBeyondAnyRun = 1e15;

int64_t fewest_to_pass(const MetricDescription& metric, double max_drop, double tail) {
  return static_cast<int64_t>(
      std::min(fewest_samples_to_pass(metric, max_drop, tail), kBeyondAnyRun));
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

int64_t fewest_search_samples(const MetricDescription& metric, double max_drop) {
  return 2 * fewest_to_pass(metric, max_drop, kTail);
}

int64_t default_search_samples(const MetricDescription& metric, double max_drop) {
  return kDefaultHeadroom * fewest_search_samples(metric, max_drop);
}

ScreenSchedule::ScreenSchedule(const Ladder& ladder, double max_drop) {
  const int64_t last = ladder.half();
  // With many samples, looks from the very first possible one would lie too far apart.
  const auto first = static_cast<double>(std::min(
      last, std::max(fewest_to_pass(ladder.metric, max_drop, kEarlyTail), last >> kEarlyLooks)));
  for (int look = 0; look <= kEarlyLooks && last > 0; ++look) {
    const double growth = std::pow(static_cast<double>(last) / first, 1.0 * look / kEarlyLooks);
    add_new(looks, static_cast<int>(std::lround(first * growth)));
  }
  pauses = looks;
  for (int pause = 1; pause < kPauses; ++pause) {
    add_new(pauses, static_cast<int>((last * pause + kPauses - 1) / kPauses));
  }
  std::sort(pauses.begin(), pauses.end());
}

RungScreen::RungScreen(CellKey cell, const Ladder& ladder, const ScreenSchedule& schedule,
                       const Limits& limits)
    : ladder_(&ladder),
      schedule_(&schedule),
      limits_(&limits),
      rung_{.cell = std::move(cell)},
      evidence_(ladder.task, ladder.metric) {}

SampleRange RungScreen::wanted() const {
  const std::vector<int>& pauses = schedule_->pauses;
  return {rung_.cell, rung_.samples,
          *std::upper_bound(pauses.begin(), pauses.end(), rung_.samples)};
}

void RungScreen::advance(const RecordSource& source) {
  const SampleRange range = wanted();
  source.add_to(evidence_, range);
  rung_.pairs = evidence_.distinct().pairs;
  rung_.samples = range.end;
  rung_.screening = decide();
  // With the default samples, only a rung that loses up to a quarter of what it may is nearly sure
  // to be cleared. This orders the work, and changes no answer.
  looks_doubtful_ =
      !rung_.pairs.empty() && observed_drop(ladder_->metric, rung_.pairs) > *limits_->max_drop / 4;
}

Screening RungScreen::decide() {
  const bool is_last = rung_.samples == ladder_->half();
  // A rung that compresses few samples, such as a short length, is only passed on the way. It
  // cannot become the answer, which has to be confirmed on samples that count.
  const bool is_idle = !rung_.pairs.empty() && !evidence_.mismatch() &&
                       2 * evidence_.counted().pairs.size() < rung_.pairs.size();
  const std::optional<std::string> lack = is_idle ? std::nullopt : evidence_.why_no_pass(*limits_);
  // What is only lacking so far gets more samples.
  if (lack && (is_last || evidence_.mismatch() ||
               evidence_.why_nothing_to_lose(*limits_, Outlook::kAtBest))) {
    rung_.obstacle = *lack;
    return Screening::kObstructed;
  }
  if (rung_.pairs.empty()) return Screening::kOpen;
  const auto shows_it = [&](const PairedSamples& samples) {
    return shows_drop_within(ladder_->metric, samples.pairs, *limits_->max_drop,
                             is_last ? kTail : kEarlyTail);
  };
  if (!lack && holds(schedule_->looks, rung_.samples) && shows_it(evidence_.distinct()) &&
      (is_idle || shows_it(evidence_.counted()))) {
    return Screening::kCleared;
  }
  if (!is_last && could_still_clear()) return Screening::kOpen;
  if (is_idle || evidence_.counts_most()) return Screening::kNotCleared;
  rung_.obstacle = evidence_.uncounted().value();
  return Screening::kObstructed;
}

// Whether it would be cleared in the end, if no further sample differed from `full`. Giving up can
// cost a rung, but never makes a claim false.
bool RungScreen::could_still_clear() const {
  std::vector<ScorePair> at_best = rung_.pairs;
  for (int sample = rung_.samples; sample < ladder_->half(); ++sample) {
    const WeightedValue& reference = rung_.pairs[sample % rung_.pairs.size()].reference;
    at_best.push_back({reference, reference});
  }
  const MetricDescription& metric = ladder_->metric;
  if (metric.is_bounded()) return shows_drop_within(metric, at_best, *limits_->max_drop, kTail);
  // The cautious interval would take the real samples among these for a long tail.
  return drop_of(metric, compare(metric, at_best).difference).high <= *limits_->max_drop;
}

}  // namespace kvstress
