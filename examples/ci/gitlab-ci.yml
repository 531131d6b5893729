# Gates merge requests with kvstress. Include it from .gitlab-ci.yml, and set the project's
# variables KVSTRESS_SOURCE and KVSTRESS_COMMIT, which install.sh describes. With a masked variable
# COMMENT_TOKEN, a project token of the role Reporter and the scope api, it comments its verdict.
# The manual job refreshes the baseline: it opens a merge request, and needs a masked variable
# BASELINE_TOKEN that holds a project token with the scope write_repository.
.kvstress:
  image: debian:12
  variables:
    GATE: examples/ci # The folder with install.sh, gate.sh, run.json, gate.json and baseline/.
    KVSTRESS: /opt/kvstress/bin/kvstress
    HF_HOME: $CI_PROJECT_DIR/.kvstress-cache/huggingface
  cache:
    key: kvstress-debian12-$KVSTRESS_COMMIT
    paths: [.kvstress-cache]
    when: always # Or a gate that fails would compile again.
  before_script:
    - sh "$GATE/install.sh"

kvstress-gate:
  extends: .kvstress
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # The target branch as it is now. At the merge base, or in a fork, the baseline may be lower.
    - apt-get install -y --no-install-recommends git
    - git fetch "https://gitlab-ci-token:$CI_JOB_TOKEN@$CI_SERVER_FQDN/$CI_MERGE_REQUEST_PROJECT_PATH.git"
      "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - rm -rf .kvstress-target
    - git archive --prefix .kvstress-target/ --output target.tar FETCH_HEAD
    - tar -xf target.tar
    - case ",$CI_MERGE_REQUEST_LABELS," in *,accept-baseline,*) action=accept ;; *) action=check ;; esac
    - status=0; sh "$GATE/gate.sh" "$action" ".kvstress-target/$GATE/baseline" || status=$?
    # A real drop is often undecided, so that blocks the merge. With the label it only warns.
    - case ",$CI_MERGE_REQUEST_LABELS," in
      *,accept-undecided,*) ;; *) if [ "$status" -eq 3 ]; then status=1; fi ;; esac
    - exit "$status"
  after_script:
    - |
      if [ -n "${COMMENT_TOKEN:-}" ] && [ -f kvstress-results/gate.md ]; then
        apt-get install -qq --yes --no-install-recommends curl >/dev/null
        printf '\nFor %s. [The job](%s) keeps report.html, which shows each failed sample.\n' \
          "$CI_COMMIT_SHA" "$CI_JOB_URL" | cat kvstress-results/gate.md - |
          curl --silent --show-error --fail --output /dev/null --data-urlencode body@- \
            --header "PRIVATE-TOKEN: $COMMENT_TOKEN" \
            "$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      fi
  allow_failure:
    exit_codes: [3]
  artifacts:
    when: always
    paths: [kvstress-results]
    reports:
      junit: kvstress-results/junit.xml

kvstress-refresh-baseline:
  extends: .kvstress
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
      allow_failure: true
  script:
    - apt-get install -y --no-install-recommends git
    - sh "$GATE/gate.sh" refresh
    - git add "$GATE/baseline"
    - if git diff --cached --quiet; then exit 0; fi
    - git -c user.name="$GITLAB_USER_NAME" -c user.email="$GITLAB_USER_EMAIL"
      commit -m "Refresh the kvstress baseline"
    - git push -o merge_request.create
      "https://oauth2:$BASELINE_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git"
      "HEAD:refs/heads/kvstress-baseline-$CI_PIPELINE_ID"
