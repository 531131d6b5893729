// What an eviction did to one entry that is being followed.
#pragma once

namespace kvstress {

struct DroppedEntry {
  int head = 0;
  int position = 0;
  int tokens_seen = 0;  // The eviction came after the token at position tokens_seen - 1.
  int rank = 0;         // Among the head's entries, from 1 for the best.
  int entries = 0;      // That the head held,
  int kept = 0;         // and that it went on with.
  // Its score equalled that of an entry that stayed.
  bool lost_tie = false;

  bool operator==(const DroppedEntry&) const = default;
};

}  // namespace kvstress
