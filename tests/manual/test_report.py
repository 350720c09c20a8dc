"""Opens a report in Chromium, as a phone, a desktop and a printer would."""

import html
import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

NAME = "<img src=x onerror=document.title=1>"
EXPERIMENT = {
    "backend": "sim",
    "topology": {"leaves": 2, "spines": 2, "hosts_per_leaf": 2, "link": "10Gbit"},
    "transports": ["homa", "roce", "dctcp"],
    "duration": "1ms",
    "events": [{"at": "300us", "link": ["leaf1", "spine1"], "state": "down"}],
    "traffic": [
        {"name": NAME, "pattern": "all-to-all", "sizes": "w3", "load": 0.4},
        {"name": "job", "pattern": "all-reduce", "sizes": "200KB", "compute": "100us", "rounds": 2},
    ],
}

# The report has no script, so a page around it does the measuring.
FRAME = """<iframe src=out/report.html style="width: WIDTHpx; height: 800px; border: 0"></iframe><pre></pre><script>
onload = () => {
  const view = frames[0], page = view.document, all = selector => [...page.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const isCut = text => {
    const [own, figure] = [box(text), box(text.ownerSVGElement)];
    return own.width > 0 && (own.left < figure.left - 1 || own.right > figure.right + 1 || own.bottom > figure.bottom + 1);
  };
  const shownSize = text => text.getAttribute("font-size") * box(text.ownerSVGElement).width / text.ownerSVGElement.viewBox.baseVal.width;
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    verdict_top: box(page.querySelector(".lead")).top,
    figures: all("svg").length,
    cut: all("svg text").filter(isCut).map(text => text.textContent),
    smallest_text: Math.min(...all("svg text").map(shownSize)),
    active: all("img, script, link, iframe").length,
    fetched: view.performance.getEntriesByType("resource").length,
    text: page.body.innerText,
  }));
};
</script>"""


@pytest.fixture(scope="module")
def folder(homafab, tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    folder = tmp_path_factory.mktemp("report")
    (folder / "e.yaml").write_text(json.dumps(EXPERIMENT))
    subprocess.run([homafab, "run", "e.yaml", "--out", "out"], cwd=folder, check=True, capture_output=True)
    return folder


def chromium(folder, page, *flags):
    # In a network namespace of its own it is offline. Its sandbox does not start as root.
    command = ["unshare", "-rn", "chromium", "--headless", "--no-sandbox", "--allow-file-access-from-files", *flags]
    command += [f"--user-data-dir={folder}/profile", (folder / page).as_uri()]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


@pytest.mark.parametrize("width", [375, 1280])
def test_the_page_fits_and_names_stay_text(folder, width):
    (folder / "frame.html").write_text(FRAME.replace("WIDTH", str(width)))
    page = json.loads(unquote(re.search(r"<pre>(.*?)</pre>", chromium(folder, "frame.html", "--dump-dom"))[1]))
    assert page["overflow"] == 0
    assert page["verdict_top"] < 400
    assert page["figures"] >= 10
    assert page["cut"] == []
    assert page["smallest_text"] >= 8
    assert (page["active"], page["fetched"]) == (0, 0)
    assert f"{NAME}, P99 slowdown" in page["text"]


def test_its_commands_run_as_they_stand_and_give_a_switch_the_runs_cutoffs(folder, homafab):
    blocks = re.findall(r"<pre>(homafab .*?)</pre>", (folder / "out/report.html").read_text(), re.DOTALL)
    push, sonic = (html.unescape(block).replace("SWITCH", "127.0.0.1") for block in blocks)
    script = f"""set -e; PATH={homafab.parent}:$PATH; ip link set lo up; homafab switch & sleep 1
        {push} >&2
        {sonic} >&2
        homafab cutoffs show --target 127.0.0.1:9559 --format json"""
    isolated = ["unshare", "-rn", "--pid", "--fork", "--kill-child"]
    shown = subprocess.run([*isolated, "sh", "-c", script], check=True, stdout=subprocess.PIPE, timeout=60).stdout
    assert json.loads(shown)["cutoffs"] == json.loads((folder / "out/results.json").read_text())["plan"]["cutoffs"]


def test_it_prints(folder):
    chromium(folder, "out/report.html", f"--print-to-pdf={folder}/report.pdf")
    assert 3 <= len(re.findall(rb"/Type /Page\b", (folder / "report.pdf").read_bytes())) <= 16
