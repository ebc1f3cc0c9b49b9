"""A published site's own files: its hashes and its seal."""

import hashlib
import platform
import re
import stat
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.files import write_atomic
from dayzero.records.base import Record
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest
from dayzero.report.export.folder import FILE_LIST, sha256_of
from dayzero.study.fields import Name, fingerprint

SUMS = "SHA256SUMS"
SEAL = "site.json"
NO_JEKYLL = ".nojekyll"
"""Without this empty file, GitHub Pages leaves out the folders that start with an underscore."""
_OWNERS_FILE = re.compile(r"\..+|CNAME|CITATION\.cff|(?:LICEN[CS]E|COPYING|NOTICE)(?:\.md|\.txt)?")
_HUBS = {"huggingface": "https://huggingface.co", "modelscope": "https://modelscope.cn/models"}


class Seal(Record):
    study: Name
    dayzero_version: str
    painter: str
    """A fingerprint of the libraries, fonts and kind of processor that drew the figures."""
    digest: str = ""
    """The hash of the fields above and of every other file's name and hash. It identifies the whole site."""


def default_site(study: str) -> Path:
    return Path("sites", study)


def is_site(folder: Path) -> bool:
    return (folder / SUMS).is_file() and (folder / SEAL).is_file()


def read_seal(site: Path) -> Seal:
    if not is_site(site):
        raise DayzeroError(f"{site} has no {SEAL} and {SUMS}; name a folder that `dayzero publish` wrote")
    return Seal.read(site / SEAL)


def site_results(site: Path, study: str) -> ResultsDir:
    return ResultsDir(site / "results" / study)


def is_owners(name: str) -> bool:
    """Whether a site's owner adds this to host it. Publishing keeps it, and an audit only names it."""
    return name not in (NO_JEKYLL, FILE_LIST) and bool(_OWNERS_FILE.fullmatch(name))


def owners_files(site: Path) -> list[str]:
    return sorted(path.name for path in site.iterdir() if is_owners(path.name))


def site_command(manifest: Manifest) -> str:
    """What a reader runs to measure again, and what they need for it."""
    lines = ["# Install the release of dayzero that site.json names: pip install path/to/its/clone"]
    for plan in manifest.deployments:
        settings: dict[str, Any] = plan.settings
        for model in filter(None, [settings.get("model"), *settings.get("models", {}).values()]):
            if repo := model.get("repo"):
                hub = _HUBS.get(model.get("hub", "huggingface"))
                lines.append(f"# The weights come from {hub}/{repo}, at the revision that study.lock names")
            else:
                lines.append("# The weights were local files of the author's, so you need your own copy")
    if len(lines) == 1:
        lines.append("# The study names no weights: its commands or its servers bring their own")
    return "\n".join([*dict.fromkeys(lines), "dayzero reproduce PATH/TO/THIS/SITE"])


def painter() -> str:
    import numpy

    from dayzero.report.fonts import families

    libraries = [version(name) for name in ("matplotlib", "pillow", "numpy", "scipy")]
    # These decide the last digit of a logarithm, and an SVG file has hashes of unrounded positions.
    instructions = numpy.show_config(mode="dicts")["SIMD Extensions"].get("found")
    return fingerprint(libraries, families(), platform.system(), platform.machine(), instructions)


def site_files(site: Path) -> list[str]:
    """List the site's files. Links and devices are refused, since they could lead out of the site."""
    found = []
    paths = [path for path in site.iterdir() if not is_owners(path.name)]
    for path in paths:  # grows during the loop
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            paths += path.iterdir()
        elif stat.S_ISREG(mode):
            found.append(path.relative_to(site).as_posix())
        else:
            raise DayzeroError(f"{path} is not a plain file; a site holds no links, so remove it")
    return sorted(found)


def hash_site(site: Path) -> dict[str, str]:
    hashes = {name: sha256_of(site / name) for name in site_files(site) if name != SUMS}
    return {NO_JEKYLL: hashlib.sha256().hexdigest()} | hashes  # `cp -r site/*` leaves that file behind


def listed_hashes(site: Path) -> dict[str, str]:
    lines = (site / SUMS).read_text("utf-8", "replace").splitlines()
    return {line[66:].removeprefix("./"): line[:64] for line in lines if line}


def sums_text(hashes: Mapping[str, str]) -> str:
    """Format the hashes as `sha256sum --check` reads them."""
    return "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes))


def digest_of(hashes: Mapping[str, str], seal: Seal) -> str:
    sealed = {name: sha256 for name, sha256 in hashes.items() if name != SEAL}
    text = seal.model_dump_json(exclude={"digest"}) + sums_text(sealed)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def seal_site(site: Path, study: str) -> Seal:
    hashes = hash_site(site)
    seal = Seal(study=study, dayzero_version=version("dayzero"), painter=painter())
    seal = seal.model_copy(update={"digest": digest_of(hashes, seal)})
    seal.write(site / SEAL)
    write_atomic(site / SUMS, sums_text(hashes | {SEAL: sha256_of(site / SEAL)}))
    return seal
