"""Find a browser for the explorer's tests. Run as a script, it installs one if need be."""

import shutil
import subprocess
import sys

from playwright.sync_api import Error, sync_playwright

ON_THE_PATH = ["chromium", "chromium-browser", "google-chrome"]
# Debian's build brings the libraries that it needs, but takes root.
INSTALLERS = [
    ["sh", "-c", "apt-get update && apt-get install --yes chromium"],
    [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"],
]


def launched(playwright):
    """Start a Chromium from the PATH, Playwright's own, Chrome or Edge; or return None."""
    paths = filter(None, map(shutil.which, ON_THE_PATH))
    channels = [{"channel": name} for name in (None, "chrome", "msedge")]
    for options in [*({"executable_path": path} for path in paths), *channels]:
        try:
            return playwright.chromium.launch(**options)
        except Error:
            continue
    return None


if __name__ == "__main__":
    with sync_playwright() as playwright:
        for installer in INSTALLERS:
            if launched(playwright):
                break
            subprocess.run(installer, check=False)
