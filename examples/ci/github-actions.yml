# Gates pull requests with kvstress. Save it as .github/workflows/kvstress.yml, and set the
# repository's variables KVSTRESS_SOURCE and KVSTRESS_COMMIT, which install.sh describes.
# Start it by hand to refresh the baseline: that pushes a branch for review.
name: kvstress

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled, unlabeled]
  # Pull requests can read the default branch's cache, but not each other's.
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

# Or an older job could end last, and its verdict would stay in the comment.
concurrency:
  group: kvstress-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  GATE: examples/ci # The folder with install.sh, gate.sh, run.json, gate.json and baseline/.
  KVSTRESS: /opt/kvstress/bin/kvstress
  KVSTRESS_SOURCE: ${{ vars.KVSTRESS_SOURCE }}
  KVSTRESS_COMMIT: ${{ vars.KVSTRESS_COMMIT }}
  HF_HOME: .kvstress-cache/huggingface

jobs:
  gate:
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - uses: actions/checkout@v4
      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: .kvstress-cache
          key: kvstress-debian12-${{ env.KVSTRESS_COMMIT }}-${{ hashFiles(format('{0}/run.json', env.GATE)) }}
          restore-keys: kvstress-debian12-${{ env.KVSTRESS_COMMIT }}-
      - name: Install kvstress, and fetch the model
        run: |
          sh "$GATE/install.sh"
          "$KVSTRESS" fetch --config "$GATE/run.json"
      # Before the verdict, since actions/cache keeps nothing of a job that fails.
      - uses: actions/cache/save@v4
        if: steps.cache.outputs.cache-hit != 'true'
        with:
          path: .kvstress-cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - name: Take the target branch's baseline
        if: github.event_name == 'pull_request'
        uses: actions/checkout@v4
        with:
          ref: ${{ github.base_ref }}
          path: .kvstress-target
      - name: Judge the run against the baseline
        if: github.event_name == 'pull_request'
        env:
          ACCEPT_BASELINE: ${{ contains(github.event.pull_request.labels.*.name, 'accept-baseline') }}
          ACCEPT_UNDECIDED: ${{ contains(github.event.pull_request.labels.*.name, 'accept-undecided') }}
        run: |
          action=check
          if [ "$ACCEPT_BASELINE" = true ]; then action=accept; fi
          status=0
          sh "$GATE/gate.sh" "$action" ".kvstress-target/$GATE/baseline" || status=$?
          cat kvstress-results/gate.md >> "$GITHUB_STEP_SUMMARY"
          if [ "$status" -eq 3 ]; then
            echo "::warning::Undecided. Take more samples, or add the label accept-undecided."
            if [ "$ACCEPT_UNDECIDED" = true ]; then status=0; fi
          fi
          exit "$status"
      - name: Make a new baseline
        if: github.event_name == 'workflow_dispatch'
        run: sh "$GATE/gate.sh" refresh
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && github.event_name != 'push' }}
        with:
          name: kvstress-results
          path: kvstress-results

  # The jobs that may write run none of the repository's code. A fork's token cannot comment, so
  # its verdict is in the job's summary alone.
  comment:
    needs: gate
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        continue-on-error: true
        with:
          name: kvstress-results
      - name: Post the verdict, in place of the last one
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUES: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          JOB: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          [ -f gate.md ] || printf '### kvstress gate UNDECIDED\n\nThe job stopped early.\n' > gate.md
          printf '\nFor %s. [The job](%s) keeps report.html, which shows each failed sample.\n' \
            "$COMMIT" "$JOB" >> gate.md
          last=$(gh api --paginate "$ISSUES/$NUMBER/comments" --jq '.[]
            | select(.user.login == "github-actions[bot]" and (.body | startswith("### kvstress gate ")))
            | .id' | tail -n 1)
          if [ -n "$last" ]; then
            gh api --silent --method PATCH "$ISSUES/comments/$last" --field body=@gate.md
          else
            gh api --silent "$ISSUES/$NUMBER/comments" --field body=@gate.md
          fi

  push-baseline:
    needs: gate
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: kvstress-results
          path: kvstress-results
      - name: Push the new baseline for review
        run: |
          mkdir -p "$GATE/baseline"
          cp kvstress-results/run/report.json kvstress-results/run/samples.jsonl "$GATE/baseline"
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
          git add "$GATE/baseline"
          if ! git diff --cached --quiet; then
            git commit -m "Refresh the kvstress baseline"
            git push origin "HEAD:refs/heads/kvstress-baseline-$GITHUB_RUN_ID"
          fi
