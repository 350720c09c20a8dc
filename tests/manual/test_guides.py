"""Runs the commands of the walk-throughs as they stand, and checks the manual's links."""

import os
import re
import shutil
import subprocess

import pytest

# Whatever a page starts ends with it, and its ports are on a loopback of its own.
ISOLATED = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]


@pytest.fixture
def follow(root, homafab, tmp_path):
    if subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("it needs root, for namespaces")

    def run(page, cwd=root, prelude=""):
        blocks = re.findall(r"```sh\n(.*?)```", (root / "docs/guides" / page).read_text(), re.DOTALL)
        script = "\n".join(["set -euxo pipefail", "ip link set lo up", prelude, *blocks])
        environment = os.environ | {"PATH": f"{homafab.parent}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
        ran = subprocess.run(
            [*ISOLATED, "bash", "-c", script],
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
            timeout=1200,
            check=False,
        )
        assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]
        return ran.stdout + ran.stderr

    return run


def test_would_homa_help_my_cluster(follow, tmp_path):
    printed = follow("cluster.md", cwd=tmp_path)
    assert printed.count("Against the best rival on each figure") == 3
    assert "over 3 seeds" in printed
    assert "hot links" in (tmp_path / "mine/seed=1/report.html").read_text()


def test_mininet_and_pushing_cutoffs(follow):
    if not shutil.which("mn"):
        pytest.skip("Mininet is not installed")
    # The page offers the embedded switch to a reader who lacks BMv2.
    printed = follow("mininet.md", prelude="" if shutil.which("simple_switch_grpc") else "SWITCH=embedded")
    assert "Live results, on the mininet backend" in printed
    assert printed.count("5 calls, 5 answered") == 2
    assert len(re.findall(r"(?m)^1 +3 +5 ", printed)) == 1, "only the second five calls are at level 3"


def test_homa_in_my_service(follow, root):
    printed = follow("service.md")
    assert "3 calls, 3 answered" in printed
    example = (root / "host-stack/driver/examples/service.rs").read_text()
    assert f"```rust\n{example}```" in (root / "docs/guides/service.md").read_text()


def test_my_own_transport(follow, root):
    # This reuses what `examples/plugins/check` has built.
    cargo = f"cargo() {{ CARGO_TARGET_DIR='{root}/target' command cargo --config '{root}/.ci/quick.toml' \"$@\"; }}"
    printed = follow("transport.md", prelude=cargo)
    assert "swift.target_delay=4ms" in printed
    assert "Live results" in printed


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_every_link_in_the_manual_leads_somewhere(root):
    broken = []
    for page in [root / "README.md", *(root / "docs").rglob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
