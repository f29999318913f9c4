"""The dashboard in a real Chromium. Any script error, CSP report or foreign request fails the test."""

import os
import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from beatqueue import DeadFilter, TaskFilter
from beatqueue.admin import create_app
from beatqueue.testing.waiting import wait_for
from tests.admin.shop import MARKUP, NEVER, READ_TOKEN, TOKEN, hosted, unique

pytestmark = pytest.mark.slow

PATIENCE_MS = 45_000
BROWSERS = (os.environ.get("BEATQUEUE_TEST_BROWSER", "chromium"), "chromium-browser", "google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"width": 360, "height": 740}
MARKUP_JOB = f"markup {MARKUP}"


@pytest.fixture(scope="module")
def browser():
    """With none on PATH, Playwright looks for its own. `scripts/browser` installs one or the other."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, BROWSERS)), None)
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser, shop):
    contexts, faults = [], []

    def note_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def visit(path="", token=TOKEN, url=shop.url, **options):
        contexts.append(browser.new_context(base_url=f"{url}/", **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note_message)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.on(
            "request", lambda request: TOKEN in request.url.partition("#")[0] and faults.append(request.url)
        )
        page.goto(f"./{path}#token={token}" if token else f"./{path}")
        page.wait_for_selector("#main" if token else "#token")
        page.wait_for_load_state()
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def row(page, text):
    return page.locator("tbody tr, li.row, li.concern").filter(has_text=text)


def button(scope, name):
    return scope.get_by_role("button", name=name)


def agree(page):
    page.locator("#agree").click()


def told(page, text):
    expect(page.locator("#toasts")).to_contain_text(text)


def test_a_login_link_leaves_no_token_behind_and_signing_out_ends_it(visit):
    page = visit("queues")

    assert TOKEN not in page.url + str(page.context.cookies()) + page.content()
    assert page.evaluate("document.cookie") == ""
    button(page, "Sign out").click()
    page.get_by_label("Token").wait_for()
    page.wait_for_load_state()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this app's token")
    page.get_by_label("Token").fill(f" {READ_TOKEN} ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Read-only")).to_be_visible()
    expect(page.get_by_role("heading", name="Queues")).to_be_visible()
    expect(button(page, "Pause")).to_have_count(0)


def test_the_overview_says_what_failed_and_why_and_one_click_fixes_it(visit, shop):
    gate, _ = shop.kill_some(2)
    page = visit()

    expect(row(page, "refused is refused")).to_contain_text("61")
    expect(row(page, f"declined at {gate}")).to_contain_text("2 dead letters of shop.charge")
    expect(page.locator("#trends rect.bad").first).to_be_visible()
    shop.project.open(gate)
    button(row(page, gate), "Replay").click()

    told(page, "Queued 2 tasks again.")
    expect(row(page, gate)).to_have_count(0)
    shop.project.wait_for_records(gate, 2)


def test_a_job_is_found_run_paused_and_reset_by_keyboard_alone(visit, shop):
    page = visit("schedules")

    page.keyboard.press("/")
    page.keyboard.type("nightly")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("February")
    page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    button(page, "Run now").press("Enter")
    told(page, re.compile(r'Nightly report succeeded in .*"orders":3'))
    page.locator("#history summary").first.press("Enter")
    expect(page.get_by_role("region", name="Log").first).to_have_text('Adding up {"apiKey": "***"}')
    expect(page.locator(".plot rect.good").first).to_be_visible()

    button(page, "Pause").press("Enter")
    expect(page.locator("#notices")).to_contain_text("Paused by admin token")
    expect(button(page, "Resume")).to_be_focused()
    button(page, "Reset").press("Enter")
    expect(page.locator("h1")).to_contain_text("Active")
    assert shop.client.job("report").override is None


def test_run_now_waits_for_the_outcome_and_a_second_run_is_refused(visit, shop):
    first, second = visit("schedule?id=held"), visit("schedules?search=held")

    button(first, "Run now").click()
    told(first, "held is running")
    button(second, "Run now").click()
    told(second, "has not finished")
    shop.project.open("held")
    told(first, "held succeeded")


def test_markup_in_names_logs_arguments_and_errors_stays_text(visit, shop):
    queue, task = f"q{MARKUP}", shop.send("charge", MARKUP.replace("/", ""))
    shop.send("echo", MARKUP, queue=queue, countdown=3600)
    wait_for(lambda: shop.client.dead(task).total and shop.client.delayed(TaskFilter(queue=queue)).total)
    page = visit(f"schedule?{urlencode({'id': MARKUP_JOB})}")

    button(page, "Run now").click()
    told(page, f"{MARKUP} failed")
    page.locator("#history summary").first.click()
    expect(page.get_by_role("region", name="Log").first).to_have_text(MARKUP)
    expect(page.get_by_role("region", name="Error").first).to_contain_text("<img src=x")
    page.goto("queues")
    button(row(page, queue), "Purge").click()
    expect(page.locator("#question")).to_contain_text(queue)
    page.keyboard.press("Escape")
    button(row(page, queue), "Pause").click()
    told(page, f"Paused {queue}.")

    asked = urlencode({"id": MARKUP, "search": MARKUP})
    for path in ("", "schedules", "queues", "delayed", "dead", "dead?each=1", "changes", f"task?id={task}"):
        page.goto(f"./{path}")
        expect(page.locator("#main")).to_contain_text("<img src=x")
        assert page.locator("#main :is(img, b, script)").count() == 0, path
    for path in ("schedule", "schedules", "task"):
        page.goto(f"{path}?{asked}")
        assert page.locator("#main :is(img, b, script)").count() == 0, path
    assert page.evaluate("window.pwned") is None
    shop.client.resume_queue(queue)


def test_a_refresh_keeps_what_the_reader_has_opened_focused_and_scrolled_to(visit, shop):
    id = shop.client.upsert(unique(), "shop.echo", cron=NEVER, args=[list(range(100))]).id
    first = shop.client.trigger(id)
    page = visit(f"schedule?id={id}")
    opened = page.locator(f'[data-key="{first.id}"]')
    opened.locator("summary").click()
    result = opened.get_by_role("region", name="Result")
    result.focus()
    result.evaluate("pre => { pre.scrollTop = 200; scrollBy(0, pre.getBoundingClientRect().top - 150) }")
    place = result.bounding_box()["y"]

    # More than a page holds.
    latest = [shop.client.trigger(id, wait=False) for _ in range(26)][-1]

    expect(page.locator(f'[data-key="{latest.id}"]')).to_contain_text("Succeeded")
    expect(result).to_be_focused()
    assert result.evaluate("pre => pre.scrollTop") == 200
    assert result.bounding_box()["y"] == pytest.approx(place, abs=2)
    assert page.locator("details[open]").count() == 1
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#history li")).to_have_count(2)


def test_dead_letters_are_inspected_and_deleted_singly_or_by_filter_after_a_question(visit, shop):
    (gate, ids), (_, [bystander]) = shop.kill_some(3), shop.kill_some()
    page = visit("dead")

    row(page, gate).get_by_role("link").click()
    expect(page.get_by_role("region", name="Error").first).to_contain_text("in charge")
    button(row(page, ids[0]), "Delete").click()
    page.keyboard.press("Enter")  # The safe answer has the focus.
    expect(page.locator("#confirm")).to_be_hidden()
    assert shop.client.dead(ids[0]).total == 1
    button(row(page, ids[0]), "Delete").click()
    agree(page)
    expect(row(page, ids[0])).to_have_count(0)

    page.goto("dead")
    page.get_by_label("Error").fill(gate.upper())
    button(page, "Delete these 2").click()
    _, [newcomer] = shop.kill_some(gate=gate)
    agree(page)
    told(page, "Deleted 2 tasks.")
    assert shop.client.dead(DeadFilter(ids=[*ids, bystander, newcomer])).total == 2
    expect(page.get_by_label("Error")).to_have_value(gate.upper())


def test_delayed_tasks_are_released_singly_and_cancelled_by_filter(visit, shop):
    queue = unique()
    ids = [shop.send("echo", queue=queue, countdown=3600) for _ in range(3)]
    page = visit("delayed")

    page.get_by_label("Queue").select_option(queue)
    expect(page.locator("tbody tr")).to_have_count(3)
    button(row(page, ids[0]), "Run now").click()
    told(page, "Released 1 task.")
    button(page, "Cancel these 2").click()
    agree(page)
    expect(page.locator("#tasks")).to_contain_text("No delayed task matches")
    assert [bool(shop.client.find(id).revoked_at) for id in ids] == [False, True, True]


def test_no_page_is_wider_than_a_phone_and_the_theme_follows_the_system_until_it_is_chosen(visit, shop):
    long = shop.client.upsert("x" * 200, "shop." + "y" * 200, cron=NEVER, args=["z" * 500]).id
    _, [task] = shop.kill_some(gate="g" * 200)
    shop.send("echo", "z" * 500, queue="q" * 100, countdown=3600)
    page = visit(viewport=PHONE, color_scheme="dark")

    pages = page.locator(".top nav a").evaluate_all("links => links.map(link => link.href)")
    for width in (PHONE["width"], 800, 1030):
        page.set_viewport_size(PHONE | {"width": width})
        for path in (*pages, f"schedule?id={long}", f"task?id={task}", "dead?each=1"):
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path

    expect(page.locator("html")).to_have_css("background-color", "rgb(14, 16, 22)")
    button(page, "light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_mounted_under_a_prefix_it_works_and_says_when_its_server_has_gone(visit, shop):
    shop.app.conf.beatqueue_database_url = f"sqlite:///{shop.project.directory}/beatqueue.sqlite3"
    id = shop.client.upsert(f"{unique()}/logs", "shop.echo", cron=NEVER).id

    with hosted(create_app(shop.app, token=TOKEN), "/ops/jobs") as url:
        page = visit(f"schedule?id={id}", url=url)
        button(page, "Remove").click()
        agree(page)
        page.wait_for_url(f"{url}/schedules")
        assert shop.client.jobs(search=id).total == 0

    expect(page.locator("#stale")).to_contain_text("The server does not answer.")
    expect(row(page, "Nightly report")).to_be_visible()
