# Gates pull requests with kvstress. Save it as .github/workflows/kvstress.yml.
# Start it by hand to refresh the baseline: that pushes a branch for review.
name: kvstress

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled]
  workflow_dispatch:

env:
  GATE: examples/ci # The folder with gate.sh, run.json, gate.json and baseline/.
  KVSTRESS: build/kvstress

jobs:
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    container: debian:12
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: kvstress-models-${{ hashFiles(format('{0}/run.json', env.GATE)) }}
      - name: Build kvstress
        run: scripts/build
      - name: Judge the run against the baseline
        env:
          ACCEPT_UNDECIDED: ${{ contains(github.event.pull_request.labels.*.name, 'accept-undecided') }}
        run: |
          status=0
          sh "$GATE/gate.sh" check || status=$?
          if [ -f kvstress-results/gate.md ]; then
            cat kvstress-results/gate.md >> "$GITHUB_STEP_SUMMARY"
          fi
          # Running again cannot help: the same samples give the same verdict.
          if [ "$status" -eq 3 ]; then
            echo "::warning::Undecided. Take more samples, or add the label accept-undecided."
            if [ "$ACCEPT_UNDECIDED" = true ]; then status=0; fi
          fi
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kvstress-results
          path: kvstress-results

  refresh-baseline:
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    container: debian:12
    permissions:
      contents: write
    steps:
      - name: Install Git, so that the checkout is a repository
        run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
      - name: Build kvstress
        run: scripts/build
      - name: Push a new baseline for review
        run: |
          sh "$GATE/gate.sh" refresh
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
          git add "$GATE/baseline"
          if ! git diff --cached --quiet; then
            git commit -m "Refresh the kvstress baseline"
            git push origin "HEAD:refs/heads/kvstress-baseline-$GITHUB_RUN_ID"
          fi
