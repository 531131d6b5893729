#!/bin/sh
# What both CI jobs run. Keep it beside run.json, gate.json and the committed baseline/.
#
#   gate.sh refresh       runs the sweep, makes it the baseline, and judges it against itself
#   gate.sh check [DIR]   runs the sweep and judges it against the baseline, into kvstress-results/
#   gate.sh accept DIR    the same, for a pull request that may change the baseline
#
# DIR is the target branch's baseline. `check` refuses any other, or a pull request could pass, or
# let the next one pass, by replacing it. Both show how the run does against the one it replaces.
#
# All exit 0 on a pass, 1 on a failure, 3 if only more samples could decide, and 2 if the gate
# could not judge at all. $KVSTRESS names the program, if it is not on the PATH.
set -eu

here=$(dirname "$0")
kvstress=${KVSTRESS:-kvstress}
results="kvstress-results"
baseline="$here/baseline"

comment_undecided() {
  printf '### kvstress gate UNDECIDED\n\n%s\n' "$1" > "$results/gate.md"
}

refuse() {
  comment_undecided "$1"
  echo "$1" >&2
  exit 2
}

# Always afresh: a folder left by an earlier job would be resumed.
clear_results() {
  rm -rf "$results"
  mkdir -p "$results"
  echo '*' > "$results/.gitignore"
  # The gate replaces this. If it never gets to, the comment must not go on showing an older pass.
  comment_undecided "**The job stopped before it had a verdict.** Its log says why."
}

# The run's own verdicts are against `full`, and would read as the gate's in the log.
run_sweep() {
  "$kvstress" run --config "$here/run.json" --out "$results/run" > "$results/run.txt"
  "$kvstress" report "$results/run" --format html > "$results/report.html"
}

judge() {
  status=0
  "$kvstress" gate "$results/run" --baseline "$baseline" --config "$here/gate.json" \
    --out "$results" || status=$?
  # Other prompts or an idle budget are not bad luck, and must never be waved through.
  if [ "$status" -eq 3 ] && ! grep -q '"lacks_only_samples": true' "$results/gate.json"; then
    status=2
  fi
  return "$status"
}

# Without the folded lists, so that both verdicts fit in one comment.
comment_on_target() {
  printf '\n**Against the baseline of the target branch, which differs:**\n\n'
  "$kvstress" gate "$results/run" --baseline "$1" --config "$here/gate.json" --format markdown |
    sed -e '/^<details>/,$d' -e 's/^### kvstress gate //' -e 's/^/> /'
}

case "${1:-}" in
  check | accept)
    clear_results
    [ -d "$baseline" ] || refuse "There is no baseline yet: run '$0 refresh' and commit $baseline."
    target=${2-$baseline}
    [ -d "$target" ] || [ "$1" = accept ] ||
      refuse "The target branch has no baseline at '$target'. The first needs the label accept-baseline."
    run_sweep
    if [ ! -d "$target" ] || diff -r "$baseline" "$target" > /dev/null; then
      judge
      exit
    fi
    status=2
    if [ "$1" = accept ]; then
      judge && status=0 || status=$?
    else
      comment_undecided "The target branch has another baseline. Update this branch if it is \
behind, or add the label accept-baseline to change the baseline."
      cat "$results/gate.md" >&2
    fi
    comment_on_target "$target" | tee -a "$results/gate.md"
    exit "$status"
    ;;
  refresh)
    clear_results
    run_sweep
    mkdir -p "$baseline"
    cp "$results/run/report.json" "$results/run/samples.jsonl" "$baseline/"
    # If this does not pass, neither would a pull request that changes nothing.
    judge
    ;;
  *)
    echo "usage: $0 refresh | check [DIR] | accept DIR" >&2
    exit 2
    ;;
esac
