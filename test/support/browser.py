"""Debian's Chromium and Firefox under Selenium. No browser or driver is downloaded."""

import shutil
from contextlib import contextmanager

PHONE_WIDTH, VIEWPORT_HEIGHT = 390, 800
TIMEOUT = 60
_RECORD_ERRORS = """() => {
  window.errors = [];
  for (const type of ["error", "unhandledrejection", "securitypolicyviolation"]) {
    addEventListener(type, event => errors.push(`${event.message ?? event.reason ?? type}`), true);
  }
  console.warn = console.error = (...values) => errors.push(values.join(" "));
}"""


def find_executable(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"these tests need {' or '.join(names)} on PATH"
    return path


@contextmanager
def launch_browser(name, download_directory=None):
    """Yield a `Page` of "chromium" or "firefox". Only Chromium uses `download_directory`."""
    from selenium import webdriver

    if name == "chromium":
        options, create_driver = webdriver.ChromeOptions(), webdriver.Chrome
        options.binary_location = find_executable("chromium", "chromium-browser")
        # Chromium's sandbox does not start as root, which CI is.
        options.add_argument("--no-sandbox")
        options.add_argument("--disable-dev-shm-usage")
        if download_directory:
            preferences = {"download.default_directory": str(download_directory)}
            options.add_experimental_option("prefs", preferences)
        service = webdriver.ChromeService(find_executable("chromedriver"))
    else:
        options, create_driver = webdriver.FirefoxOptions(), webdriver.Firefox
        options.binary_location = find_executable("firefox-esr", "firefox")
        service = webdriver.FirefoxService(find_executable("geckodriver"))
    options.add_argument("--headless")
    options.enable_bidi = True
    with create_driver(options=options, service=service) as driver:
        driver.script.pin(_RECORD_ERRORS)
        yield Page(driver)


class Page:
    """A browser tab whose methods take CSS selectors."""

    def __init__(self, driver):
        self.driver = driver

    def open_report(self, directory, width=1280):
        viewport = {"width": width, "height": VIEWPORT_HEIGHT}
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport=viewport)
        self.driver.get((directory / "report.html").as_uri())

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def map_elements(self, selector, function):
        return self.evaluate(
            f"[...document.querySelectorAll(arguments[0])].map({function})", selector
        )

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def get_texts(self, selector):
        return self.map_elements(selector, "element => element.textContent")

    def get_table_rows(self, selector):
        return self.map_elements(
            f"{selector} tbody tr", "r => [...r.cells].map(c => c.textContent)"
        )

    def get_boxes(self, selector):
        return self.map_elements(selector, "element => element.getBoundingClientRect().toJSON()")

    def get_centers(self, selector):
        boxes = self.get_boxes(selector)
        return [(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes]

    def set_value(self, selector, value):
        """Set a slider, or select the option with the text `value`."""
        script = """const [element, value] = arguments;
            element.value = value;
            for (const type of ["input", "change"]) element.dispatchEvent(new Event(type));"""
        self.driver.execute_script(script, self.find_element(selector), value)

    def press_keys(self, *chords):
        """Press each of `chords`, such as "ENTER" or "SHIFT+TAB"."""
        from selenium.webdriver import ActionChains, Keys

        actions = ActionChains(self.driver)
        for chord in chords:
            keys = [getattr(Keys, name) for name in chord.split("+")]
            for key in keys:
                actions.key_down(key)
            for key in reversed(keys):
                actions.key_up(key)
        actions.perform()

    def move_pointer(self, x, y, *, click=False):
        from selenium.webdriver.common.actions.action_builder import ActionBuilder

        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(round(x), round(y))
        if click:
            actions.pointer_action.click()
        actions.perform()

    def wait_until(self, predicate):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.driver, TIMEOUT, 0.05).until(lambda driver: predicate())

    def wait_for_charts(self, card_selector):
        """Scroll to a card once every chart is drawn, after which the layout is stable."""
        self.wait_until(lambda: not self.get_texts("[aria-busy=true], .chart:empty"))
        self.evaluate("arguments[0].scrollIntoView()", self.find_element(card_selector))

    def list_errors(self):
        """Return the script errors, console warnings and requests of the open report."""
        requests = "performance.getEntriesByType('resource').map(entry => entry.name)"
        return [
            e for e in self.evaluate(f"[...errors, ...{requests}]") if not e.startswith("data:")
        ]
