"""Opening local pages in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
# The pages forbid others' scripts, so an outer page frames them and takes the measurements.
_MEASURE = """
onload = () => {
  for (const {contentDocument: page} of document.querySelectorAll("iframe"))
    [...page.querySelectorAll("th button")].find(button => button.textContent === CLICK)?.click();
  const pages = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    text: page.body.innerText,
    tags: [...new Set([...page.querySelectorAll("*")].map(node => node.localName))],
    images: [...page.images].map(image => ({width: image.naturalWidth, alt: image.alt})),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    headerEnds: page.querySelector("header")?.getBoundingClientRect().bottom,
    deadLinks: [...page.links].map(a => a.getAttribute("href"))
      .filter(href => !(href[0] === "#" && page.querySelector(href))).length,
  }));
  document.body.textContent = JSON.stringify(pages);
};
"""


def chromium(page, *options):
    """Open a file, and return what Chromium prints."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [program, *_FLAGS.split(), *root, profile, *options, page.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()


def measure(folder, views, click=None):
    """Lay out each (HTML, window width) pair, `click` any heading, and describe what is seen."""
    frames = [
        f'<iframe width={width} srcdoc="{html.escape(text)}"></iframe>' for text, width in views
    ]
    script = f"const CLICK = {json.dumps(click)};{_MEASURE}"
    outer = f"<!DOCTYPE html><meta charset=utf-8><script>{script}</script>{''.join(frames)}"
    (folder / "frames.html").write_text(outer, encoding="utf-8")
    dump = chromium(folder / "frames.html", "--dump-dom")
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dump, re.DOTALL)[1]))
