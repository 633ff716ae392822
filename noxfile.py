"""``nox`` runs the quick checks in the workspace's environment; ``nox -t all`` adds the matrix."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

ROOT = Path(__file__).parent
PYTHONS = ["3.11", "3.12", "3.13"]
CORE = "spectral-core"
MAIN_JOBS = {
    CORE: ["python", "-c", "import spectral_core as s, torch; s.eigvalsh(torch.ones(64, 33, 33))"],
    "spectral-trust": ["gsp-cli", "analyze", "--text", "Paris is in France.", "--model", "gpt2"],
    "graph-skel": ["graph-skel", "run", "--sample", "--output_dir", "out"],
}
PACKAGES = list(MAIN_JOBS)

nox.options.default_venv_backend = "uv"
quick = nox.session(python=False, tags=["all"])


@quick
def lint(session: nox.Session) -> None:
    """ruff, the direction of imports, and a committed lock without addresses."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")
    if (ROOT / ".git").exists() and b"://" in subprocess.check_output(["git", "show", ":uv.lock"]):
        session.error(
            "uv.lock holds addresses: run tools/run.py once, then git add --renormalize ."
        )


@quick
def types(session: nox.Session) -> None:
    """mypy, strict, on the source."""
    session.run("mypy")


@quick
def tests(session: nox.Session) -> None:
    """Every test, and every example in the docs. Arguments after -- go to pytest."""
    session.run(sys.executable, "-m", "pytest", *session.posargs)


@nox.session(python=PYTHONS, tags=["all"], default=False)
@nox.parametrize("package", PACKAGES)
def alone(session: nox.Session, package: str) -> None:
    """One package, from its wheel, with nothing but what it declares."""
    session.install(*_wheels(session, _with_core(package)))
    _run_main_job_alone(session, package)
    _test(session, [package])


@nox.session(python=PYTHONS[-1], tags=["all"], default=False)
def together(session: nox.Session) -> None:
    """All three and the server, with the newest versions of what they depend on."""
    core, trust, skel = _wheels(session, PACKAGES)
    session.install(core, f"{trust}[serve]", skel)
    _test(session, PACKAGES)


@nox.session(python=PYTHONS[0], tags=["all"], default=False)
def lowest(session: nox.Session) -> None:
    """All three and the server, with the lowest versions that they declare."""
    sources = [f"--requirement=packages/{package}/pyproject.toml" for package in PACKAGES]
    session.install("--resolution=lowest-direct", "--extra=serve", *sources)
    session.install("--no-deps", "--reinstall", *_wheels(session, PACKAGES))
    _test(session, PACKAGES)


@nox.session(python=PYTHONS[0], tags=["all"], default=False)
@nox.parametrize("package", PACKAGES)
def uv_from_git(session: nox.Session, package: str) -> None:
    """uv needs one URL, and takes the core from the same repository."""
    with _elsewhere(session):
        session.install(_git_url(package))
    _run_main_job_alone(session, package)


@nox.session(python=PYTHONS[0], tags=["all"], default=False, venv_params=["--seed"])
@nox.parametrize("package", PACKAGES)
def with_pip(session: nox.Session, package: str) -> None:
    """pip, from wheels and then from git URLs. Without our core it must fail, not take another."""
    pip, names = ["python", "-m", "pip", "install", "--quiet"], _with_core(package)
    wheels = _wheels(session, names)
    if package != CORE:
        session.run(*pip, "--dry-run", wheels[-1], success_codes=[1], silent=True)
    session.run(*pip, *wheels)
    _run_main_job_alone(session, package)
    session.run(*pip, "--force-reinstall", "--no-deps", *map(_git_url, names))
    _run_main_job_alone(session, package)


def _with_core(package: str) -> list[str]:
    return list(dict.fromkeys([CORE, package]))


def _git_url(package: str) -> str:
    return f"{package} @ git+{ROOT.as_uri()}#subdirectory=packages/{package}"


def _wheels(session: nox.Session, packages: list[str]) -> list[str]:
    folder = Path(session.create_tmp()).resolve()
    for package in packages:
        build = ["uv", "build", "--quiet", "--clear", f"--package={package}"]
        session.run(*build, f"--out-dir={folder / package}", external=True)
    return [str(next((folder / package).glob("*.whl"))) for package in packages]


@contextmanager
def _elsewhere(session: nox.Session) -> Iterator[None]:
    with TemporaryDirectory() as folder, session.chdir(folder):
        yield


def _run_main_job_alone(session: nox.Session, package: str) -> None:
    others = [name.replace("-", "_") for name in PACKAGES if name not in _with_core(package)]
    absent = f"import importlib.util as u; assert not any(map(u.find_spec, {others}))"
    with _elsewhere(session):
        session.run("python", "-c", absent)
        session.run(*MAIN_JOBS[package], silent=True)


def _test(session: nox.Session, packages: list[str]) -> None:
    session.install("--group=test")
    folders = [f"packages/{package}/tests" for package in packages]
    # Users see a FutureWarning, and a later version of that dependency will break the call.
    options = ["-q", "-m", "not slow", "-W", "error::FutureWarning"]
    session.run("pytest", *options, *folders, *session.posargs)
