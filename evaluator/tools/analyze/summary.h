// What the passages of one model and length add up to. Each passage is one observation of every
// figure.
#pragma once

#include "evaluator/tools/analyze/measures.h"

namespace kvstress {

// One figure's values. A passage in which it has none adds nothing.
using PassageValues = std::vector<double>;

class PersistenceSummary {
 public:
  void add(const FullPass& reading, int length);
  std::vector<Persistence> means() const;

 private:
  struct Figures {
    PassageValues ratio;
    PassageValues pivotal_share;
    PassageValues chance;
    PassageValues excess;
    int heads = 0;  // Over all passages.
    int heads_left_out = 0;

    void add(std::span<const PivotalSets> sets, int half_length);
    PersistenceFigures means() const;
  };
  struct Variant {
    PivotThreshold threshold;
    HeadKind heads;
    std::vector<Figures> layers;
    Figures all_layers;
  };
  std::vector<Variant> variants_;
};

class MlpSummary {
 public:
  void add(const FullPass& reading);
  ByLayer<MlpFigures<Mean>> means() const;

 private:
  std::vector<std::vector<MlpMeans>> passages_;  // [passage][layer]
};

class ErrorSummary {
 public:
  // Means by layer and overall start at `first_position`; those by position cover `bin` each.
  ErrorSummary(int first_position, int bin) : first_position_(first_position), bin_(bin) {}

  void add(const PolicyErrors& errors);
  CellErrors means() const;  // Its figures alone.

 private:
  struct Stretch {
    int first = 0;
    int end = 0;
    PassageValues divergence;
    PassageValues same_top;
    PassageValues total;
    PassageValues own;
    std::vector<PassageValues> total_by_layer;
    std::vector<PassageValues> own_by_layer;

    void add(const PolicyErrors& errors);
    StretchErrors means() const;
  };
  int first_position_;
  int bin_;
  Stretch whole_;
  std::vector<Stretch> bins_;
};

}  // namespace kvstress
