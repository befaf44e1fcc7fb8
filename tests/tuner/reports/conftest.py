import pytest

from tests import browser


@pytest.fixture(scope="module")
def tab():
    """Opens a report, and checks that it asks for nothing and complains of nothing."""
    with browser.page() as page:
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))

        def show(path):
            if page.url != path.as_uri():
                events.clear()
                page.goto(path.as_uri())
            page.wait_for_selector("#progress .trace", state="attached")
            assert events == [path.as_uri()], "a request, a message or an error"
            return page

        yield show
