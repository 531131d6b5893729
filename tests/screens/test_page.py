"""The HTML report in a real browser. What it should show is read from the run's own files."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import runs
from playwright.sync_api import sync_playwright
from runs import CONTROLS, HOSTILE, TINY, kvstress, records_of, write_page

SPELT_CONTROLS = "\\x1b[2J\\u202e"
SMALL = [*TINY, "--threads", "1", "--policies", "h2o", "--budgets", "20%", "--samples", "6"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["KVSTRESS_BROWSER"])


@pytest.fixture(scope="module", autouse=True)
def largest(tmp_path_factory):
    """The slowest page is made while the other tests run."""
    folder = tmp_path_factory.mktemp("largest")
    with ThreadPoolExecutor() as pool:
        yield pool.submit(lambda: write_page(folder, runs.many_records(folder).name))


@pytest.fixture
def show(browser):
    """Opens a file offline. It must raise no error, ask for nothing, and run no text of a run."""
    context = browser.new_context(
        offline=True,
        viewport={"width": 1500, "height": 900},
        permissions=["clipboard-read", "clipboard-write"],
    )
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or faults.append(sent.url))

    def show(file):
        page.goto(file.as_uri())
        return page

    yield show
    assert faults == []
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]
    context.close()


def text_of(page, selector):
    return page.locator(selector).first.text_content()


def listed_samples(page):
    titles = page.locator("article h4").evaluate_all("all => all.map(h => h.firstChild.data)")
    return [int(title.split()[1]) for title in titles]


def whole_prompt(card):
    while card.locator(".prompt .fold").count():
        card.locator(".prompt .fold").first.click()
    return card.locator(".prompt").text_content()


def failures(run, **cell):
    """The samples that the cell gets wrong: first those that `full` gets right."""
    wrong = [r["sample"] for r in run if cell.items() <= r.items() and not r["scores"]["contains"]]
    return sorted(wrong, key=lambda sample: sample == 1)


def test_a_run_of_300_cells_by_mouse_and_keys(show, tmp_path):
    run = records_of(runs.many_cells(tmp_path))
    file = write_page(tmp_path, "run")
    page = show(file)
    assert page.locator(".grid button").count() == 300
    for part in ("#answer .statement", "#answer svg"):
        assert page.locator(part).first.bounding_box()["y"] < 200
    assert page.locator(".work").bounding_box()["width"] > 1400

    cell = {"task": "passkey:depth=0.2", "policy": "tova", "budget": "30%"}
    page.locator('.grid [title^="passkey:depth=0.2 400 tova 30% streaming"]').click()
    assert listed_samples(page) == failures(run, **cell)
    sample = listed_samples(page)[0]
    answer = next(r for r in run if r["task"] == cell["task"] and r["sample"] == sample)[
        "expected"
    ][0]
    card = page.locator("article").first
    assert text_of(card, ".prompt .answer").strip() == answer
    assert card.locator(".reply .plain").all_text_contents() == [answer[:3]] * 2
    full, own = card.locator(".parted").all()
    assert [full.text_content(), own.text_content()] == [answer[3:], f"~ {HOSTILE}{SPELT_CONTROLS}"]
    assert full.bounding_box()["y"] == own.bounding_box()["y"]
    probes = kvstress(tmp_path, "probes", "--config", "run/report.json").stdout.splitlines()
    probe = next(p for p in map(json.loads, probes) if p["id"] == f"{cell['task']}/400/{sample}")
    assert probe["context"] + probe["question"] in whole_prompt(card)

    for key in ("Escape", "ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    cell.update(policy="streamingllm", budget="20%")
    name = "passkey:depth=0.2 400 streamingllm 20% streaming"
    assert (text_of(page, "#cell-name"), listed_samples(page)) == (name, failures(run, **cell))
    page.keyboard.press("Tab")
    page.keyboard.type("SAMPLE 1")
    assert listed_samples(page) == [1]
    assert "the same in both" in text_of(page, "article")
    page.reload()
    assert text_of(page, "#cell-name") == name
    assert page.locator('.grid button:not([tabindex="-1"])').count() == 3

    # A table's entry opens the same list, which stays in sight.
    page.locator("#tables [aria-current]").first.click()
    assert text_of(page, "#cell-name") == name
    assert 0 <= page.locator("#cell-name").bounding_box()["y"] < 900

    colours = "(s => [s.color, s.backgroundColor].map(c => +c.match(/\\d+/)))"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ink, ground = page.evaluate(colours + "(getComputedStyle(document.body))")
        assert (ground - ink if scheme == "light" else ink - ground) > 180
    page.set_viewport_size({"width": 380, "height": 700})
    page.locator("#tables [data-cell]").last.click()
    assert 0 <= page.locator("#cell-name").bounding_box()["y"] < 700
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_hostile_text_stays_text_and_the_command_works(show, tmp_path):
    filler = tmp_path / "filler.txt"
    filler.write_text("".join(f"Line {i} says {HOSTILE}{CONTROLS}.\n" for i in range(200)))
    folder = "-" + HOSTILE.replace("/", "") + "!é\x1b"
    task = ["--tasks", f"passkey:haystack=filler:label={HOSTILE}", "--lengths", "900"]
    flags = [*SMALL, *task, "--filler", "filler.txt", "--out", f"./{folder}"]
    flags[flags.index("h2o")] = f"h2o:label=<b>{HOSTILE}"
    kvstress(tmp_path, "run", *flags)
    page = show(write_page(tmp_path, f"./{folder}"))
    page.locator(".grid button").last.click()
    assert text_of(page, "#cell-name") == f"{HOSTILE} 900 <b>{HOSTILE} 20% streaming"
    card = page.locator("article").last
    assert f"{HOSTILE} [2J\\u202e" in whole_prompt(card)  # Filler has spaces for its controls.

    card.locator(".command button").click()
    card.get_by_text("Copied").wait_for()
    pasted = page.evaluate("navigator.clipboard.readText()")
    shell = subprocess.run(["bash", "-c", pasted + " --json"], cwd=tmp_path, capture_output=True)
    assert shell.returncode == 0, shell.stderr
    explained = json.loads(shell.stdout)
    assert (explained["sample"], explained["budget"]) == (listed_samples(page)[-1], "20%")
    assert not (tmp_path / "hit").exists()

    def why_no_prompt(*flags):
        page = show(write_page(tmp_path, f"./{folder}", *flags))
        assert page.locator("article .prompt").count() == 0
        assert "Line " not in text_of(page, "#cell-data")
        return text_of(page, "article .absent")

    assert "without prompts" in why_no_prompt("--no-prompts")
    filler.write_text(filler.read_text().replace("says", "said"))
    assert "has changed since the run" in why_no_prompt()
    filler.unlink()
    assert "could not be read" in why_no_prompt()


def test_chat_logs_and_choices(show, tmp_path):
    chats = f"prompts:file={runs.ROOT}/examples/tasks/chats.jsonl:max_new_tokens=8"
    data = ["--data-dir", str(runs.ROOT / "tests/fixtures/standard/data")]
    kvstress(tmp_path, "run", *SMALL, *data, "--tasks", f"{chats},piqa", "--out", "run")
    run = [r for r in records_of(tmp_path / "run") if r["policy"] == "h2o"]
    page = show(write_page(tmp_path, "run"))

    page.locator('.grid [title^="prompts"][title*="h2o"]').click()
    graded = [r for r in run if r["task"] == chats]
    graded.sort(key=lambda r: -r["scores"]["kl_divergence"] / r["weights"]["kl_divergence"])
    assert listed_samples(page) == [r["sample"] for r in graded]
    logs = (runs.ROOT / "examples/tasks/chats.jsonl").read_text().splitlines()
    prompt = whole_prompt(page.locator("article").first)
    said = re.findall(r'"(?:content|value)": "([^"\\]*)"', logs[graded[0]["item"]])
    assert len(said) > 2 and all(message in prompt for message in said[:-1])
    assert page.locator("article .command").count() == 0

    page.locator('.grid [title^="piqa"][title*="h2o"]').click()
    record = next(r for r in run if (r["task"], r["sample"]) == ("piqa", listed_samples(page)[0]))
    assert record["expected"][0] in whole_prompt(page.locator("article").first)
    assert f"choice 2: {record['loglikelihoods'][1]:.2f}" in text_of(page, "article .replies")


def test_a_run_of_50000_records_says_what_it_leaves_out(show, largest):
    file = largest.result()
    run = records_of(file.parent / "run")
    assert len(run) == 50_000
    assert file.stat().st_size < 12e6
    page = show(file)
    page.locator('.grid [title^="passkey 400 h2o 10%"]').click()
    wrong = failures(run, policy="h2o", budget="10%")
    assert f"{len(wrong) - 1} are worse than full; 1 is wrong" in text_of(page, "#cell-facts")
    assert f"the worst 200. samples.jsonl has {len(wrong) - 200} more" in text_of(
        page, "#cell-facts"
    )
    page.locator("#more").press("Enter")
    assert listed_samples(page) == wrong[:20]
    assert page.locator("article .prompt").count() == 20
    assert page.evaluate("document.activeElement === document.querySelectorAll('article')[10]")
